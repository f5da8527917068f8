export const retention = `
create index audit_by_age on audit (time);
create index session_events_by_age on session_events (time);
create index egress_by_age on egress (last_at);
create index execs_by_age on execs (ended_at) where ended_at is not null;
create index runs_by_age on runs (ended_at) where ended_at is not null;
create index pipelines_by_age on pipelines (ended_at) where ended_at is not null;
create index sessions_by_age on sessions (ended_at) where ended_at is not null;
create index boxes_by_age on boxes (deleted_at) where deleted_at is not null`;
