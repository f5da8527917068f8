export const terminals = `
create table workspaces (
  id text primary key, org_id text not null references orgs, path text not null, settings text not null,
  secrets text not null, box_id text, inode text, cron_mark text, unique (org_id, path)
);

create table terminals (
  id text primary key, org_id text not null references orgs, name text not null, type text not null, workspace text,
  workdir text not null, box_id text not null, credential text, notify text, launch text,
  progress text not null, heard bigint not null, queued integer not null, screen text, version integer not null,
  lease_owner text, lease_until bigint, created_at bigint not null, killed_at bigint
);
create unique index terminals_by_name on terminals (org_id, name) where killed_at is null;
create index terminals_by_org on terminals (org_id, id);
create index terminals_by_box on terminals (box_id);
create index terminals_by_lease on terminals (lease_until) where lease_until is not null;

create table terminal_tasks (
  id text primary key, terminal_id text not null references terminals on delete cascade, text text not null,
  urgent integer not null, taken integer not null
);
create index terminal_tasks_in_line on terminal_tasks (terminal_id, taken);

create table webhook_secrets (org_id text primary key references orgs, sealed text not null);

create table notifications (
  id text primary key, org_id text not null references orgs, subject text not null, address text not null,
  body text not null, attempts integer not null, due_at bigint not null, created_at bigint not null
);
create index notifications_due on notifications (due_at);

create table cronjobs (
  org_id text not null references orgs, workspace text not null, file text not null, job text, error text,
  next_at bigint, last_at bigint, primary key (org_id, workspace, file)
);
create index cronjobs_due on cronjobs (next_at) where next_at is not null`;
