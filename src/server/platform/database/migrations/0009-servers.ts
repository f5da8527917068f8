export const servers = `
create table servers (id text primary key, version text not null, setup text not null, alive_until bigint not null);
create table locks (id text primary key, lease_owner text, lease_until bigint);
create table layer_holds (
  id text primary key, purpose text not null, layers text not null, lease_owner text, lease_until bigint
);
create table clones (id text primary key, caller text not null, repo text not null, lease_owner text, lease_until bigint);
create table bundles (hash text primary key, version text not null, released_at bigint not null);

alter table execs add column server_id text not null default '';
create index execs_by_server on execs (server_id) where ended_at is null;

drop index boxes_by_state;
create index boxes_by_state on boxes (state, id) where deleted_at is null;
create index boxes_by_org_and_state on boxes (org_id, state, id) where deleted_at is null;
update boxes set idle_at = null where deleted_at is not null;
create index boxes_by_idleness on boxes (idle_at) where idle_at is not null;
create index sessions_by_budget on sessions (expires_at) where ended_at is null and expires_at is not null;
create index sessions_by_end on sessions (end_by) where ended_at is null and end_by is not null;
create index sessions_by_state on sessions (org_id, state, id);
create index sessions_by_client on sessions (org_id, client_id, id);
create index audit_by_subject on audit (org_id, subject, id);
create index audit_by_key on audit (org_id, key_id, id);
create index runs_by_org_and_state on runs (state, org_id, id);
create index runs_by_start on runs (org_id, started_at);
create index loose_blobs_by_expiry on loose_blobs (expires_at)`;
