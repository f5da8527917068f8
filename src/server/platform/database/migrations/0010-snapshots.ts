export const snapshots = `
create table snapshots (id text primary key, whole integer not null)`;
