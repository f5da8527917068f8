export const keptOutput = `
create table kept_output (
  org_id text not null, exec_id text references exec_tails on delete cascade,
  run_id text references run_logs on delete cascade, bytes integer not null, kept_at bigint not null
);
create index kept_output_by_age on kept_output (org_id, kept_at, bytes);
create unique index kept_output_by_exec on kept_output (exec_id) where exec_id is not null;
create unique index kept_output_by_run on kept_output (run_id) where run_id is not null;

insert into kept_output (org_id, exec_id, bytes, kept_at)
  select org_id, id, length(frames), ended_at from execs join exec_tails on exec_id = id where ended_at is not null;
insert into kept_output (org_id, run_id, bytes, kept_at)
  select org_id, id, length(tail), ended_at from runs join run_logs on run_id = id where ended_at is not null`;
