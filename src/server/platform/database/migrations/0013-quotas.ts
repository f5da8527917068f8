export const quotas = `
alter table orgs add column max_memory bigint;
alter table orgs add column max_disk bigint`;
