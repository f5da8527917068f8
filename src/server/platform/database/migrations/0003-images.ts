export const images = `
create table images (
  id text primary key, org_id text not null references orgs, name text not null, reference text not null,
  source text not null, digest text not null, layers text not null, variables text not null,
  created_at bigint not null, unique (org_id, reference)
)`;
