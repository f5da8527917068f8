export const signIns = `
create table sign_ins (
  id text primary key, key_id text not null references keys, link_hash text not null unique,
  token_hash text unique, cookie_hash text, expires_at bigint not null
)`;
