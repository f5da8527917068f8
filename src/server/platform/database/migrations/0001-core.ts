export const core = `
create table installation (singleton integer primary key, id text not null);

create table orgs (id text primary key, name text not null unique, max_boxes integer, created_at bigint not null);

create table keys (
  id text primary key, org_id text not null references orgs, name text, hash text not null unique,
  scopes text not null, created_at bigint not null, expires_at bigint, revoked_at bigint
);
create index keys_by_org on keys (org_id, id);

create table tokens (
  id text primary key, org_id text not null references orgs, name text, hash text not null unique,
  scopes text not null, created_by text not null references keys, created_at bigint not null,
  expires_at bigint not null, key_id text
);

create table audit (
  id text not null, org_id text not null, time bigint not null, key_id text, action text not null,
  subject text not null, details text not null, primary key (org_id, id)
);

create table idempotency (
  hash text primary key, fingerprint text not null, resource_id text not null, salt text not null,
  created_at bigint not null
);
create index idempotency_by_age on idempotency (created_at);

create table boxes (
  id text primary key, org_id text not null references orgs, name text, state text not null, error text,
  settings text not null, instance_id text, host_secret text, idle_timeout_ms bigint, active_at bigint not null,
  idle_at bigint, expires_at bigint, lease_owner text, lease_until bigint,
  version integer not null, created_at bigint not null, deleted_at bigint
);
create unique index boxes_by_name on boxes (org_id, name) where deleted_at is null;
create index boxes_by_org on boxes (org_id, id) where deleted_at is null;
create index boxes_by_state on boxes (state) where deleted_at is null;
create index boxes_by_expiry on boxes (expires_at) where expires_at is not null;
create index boxes_by_lease on boxes (lease_until) where lease_until is not null;
create unique index boxes_by_instance on boxes (instance_id) where instance_id is not null;

create table pool (
  instance_id text primary key, server_id text not null, boot_secret text not null, ready integer not null
);

create table execs (
  id text primary key, org_id text not null, box_id text not null references boxes, session_id text,
  command text not null, spec text, state text not null, exit_code integer, reason text, message text,
  output_bytes bigint, started_at bigint not null, ended_at bigint
);
create index execs_by_box on execs (box_id, id);
create index execs_running on execs (box_id) where ended_at is null;

create table exec_tails (exec_id text primary key references execs on delete cascade, frames bytea not null);

create table sessions (
  id text primary key, org_id text not null references orgs, client_id text not null, box_id text not null unique,
  state text not null, reason text, cwd text not null, keep integer not null, idle_timeout_ms bigint not null,
  exec_count integer not null, max_execs integer, expires_at bigint, ending text, end_by bigint,
  last_seq integer not null, created_at bigint not null, ended_at bigint
);
create unique index sessions_live on sessions (org_id, client_id) where ended_at is null;
create index sessions_by_org on sessions (org_id, id);

create table session_events (
  session_id text not null references sessions, seq integer not null, type text not null, time bigint not null,
  details text not null, primary key (session_id, seq)
)`;
