export const skills = `
create table objects (
  id text primary key, org_id text not null references orgs, name text not null, size bigint not null,
  sha256 text not null, created_at bigint not null
);
create index objects_by_org on objects (org_id, id);

create table loose_blobs (key text primary key, expires_at bigint not null);

create table skill_revisions (
  id text primary key, org_id text not null references orgs, slug text not null, revision text not null,
  latest integer not null, description text not null, definition text not null, source text not null,
  files integer not null, size bigint not null, warnings text not null, install text, installed_for text,
  created_at bigint not null, unique (org_id, slug, revision)
);

create table pipelines (
  id text primary key, org_id text not null references orgs, steps text not null, allow_empty integer not null,
  input_key text not null, state text not null, error text, cancelled integer not null, created_at bigint not null,
  ended_at bigint
);

create table runs (
  id text primary key, org_id text not null references orgs, caller text not null, pipeline_id text references pipelines,
  step integer not null, skill text not null, revision text not null, params text not null, secrets text not null,
  timeout_ms bigint not null, input_key text not null, input_sha256 text not null, box_id text not null,
  exec_id text not null, output_key text, output_sha256 text, output_size bigint, state text not null, error text,
  error_quote text, exit_code integer, cancelled integer not null, lease_owner text, lease_until bigint, created_at bigint not null,
  started_at bigint, ended_at bigint
);
create index runs_by_org on runs (org_id, id);
create index runs_by_state on runs (state, id);
create index runs_by_lease on runs (lease_until);
create unique index runs_by_step on runs (pipeline_id, step);

create table run_logs (run_id text primary key references runs, total bigint not null, tail bytea not null)`;
