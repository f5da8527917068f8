export const mcp = `
create table cancelled_calls (id text primary key, created_at bigint not null)`;
