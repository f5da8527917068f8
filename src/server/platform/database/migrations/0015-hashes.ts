export const hashes = `
create table blob_hashes (key text primary key, sha256 text not null, size bigint not null, damaged integer not null);
create index blob_hashes_damaged on blob_hashes (sha256) where damaged = 1`;
