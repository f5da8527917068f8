// `pool.bundle` is now left empty. A server of the last release takes a row by its bundle alone, and so takes none of these.
export const pools = `
alter table pool add column org_id text;
alter table pool add column shape text not null default '';
alter table pool add column limits text not null default '';
alter table pool add column layers text not null default '[]';
alter table pool add column memory bigint not null default 0;
alter table pool add column disk bigint not null default 0;
create index pool_by_shape on pool (shape, ready, limits, instance_id);

alter table environments add column pool integer;
create index environments_with_pool on environments (org_id, name) where pool is not null`;
