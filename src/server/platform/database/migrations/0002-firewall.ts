export const firewall = `
alter table keys add column secrets text not null default '[]';
alter table keys add column allow text;
alter table tokens add column secrets text not null default '[]';
alter table tokens add column allow text;
alter table execs add column refused text not null default '[]';

create table secrets (
  id text primary key, org_id text not null references orgs, name text not null, sealed text not null,
  hosts text not null, plain integer not null, created_at bigint not null, updated_at bigint not null,
  unique (org_id, name)
);

create table egress (
  id text not null, box_id text not null references boxes, host text not null, port integer not null,
  reason text not null, secrets text not null, count bigint not null, first_at bigint not null,
  last_at bigint not null, primary key (box_id, host, port, reason, secrets)
)`;
