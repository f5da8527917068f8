export const environments = `
alter table boxes add column bundle text;
alter table boxes add column task text;
alter table boxes add column delete_at bigint;
create index boxes_by_lifetime on boxes (delete_at) where delete_at is not null;
alter table pool add column bundle text not null default '';

create table environments (
  id text primary key, org_id text not null references orgs, name text not null, version integer not null,
  template text not null, bundle text, created_at bigint not null, unique (org_id, name, version)
)`;
