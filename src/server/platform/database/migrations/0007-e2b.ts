export const e2b = `
alter table boxes add column deadline_at bigint;
alter table boxes add column deadline_action text;
create index boxes_by_deadline on boxes (deadline_at) where deadline_at is not null;
alter table execs add column pid integer;
alter table environments add column box_id text;

create table box_labels (
  box_id text not null references boxes, name text not null, value text not null, primary key (box_id, name)
);

create table e2b_sandboxes (box_id text primary key, template text not null, options text not null);
create table e2b_tokens (box_id text not null, key_id text not null, primary key (box_id, key_id))`;
