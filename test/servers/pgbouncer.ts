import { chmodSync, existsSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, inject, onTestFinished } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { launch } from '../support/processes.js';

const PGBOUNCER = '/usr/sbin/pgbouncer';

/** A new database, behind PgBouncer on a Unix socket. Each transaction gets the next of its sessions. */
export async function pooledDatabase(skip) {
  skip(!existsSync(PGBOUNCER), 'it needs PgBouncer: sudo apt-get install pgbouncer');
  const postgres = inject('postgres');
  const direct = await createDatabase(postgres);
  const folder = mkdtempSync(join(postgres, 'pooler-'));
  chmodSync(folder, 0o777);
  const settings = `[databases]
* = host=${postgres} user=sandpen
[pgbouncer]
unix_socket_dir = ${folder}
listen_port = 5432
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
`;
  writeFileSync(join(folder, 'settings.ini'), settings);
  const pooler = launch([
    PGBOUNCER,
    ...(process.getuid() === 0 ? ['-u', 'postgres'] : []),
    join(folder, 'settings.ini'),
  ]);
  onTestFinished(async () => void (pooler.child.kill('SIGKILL') && (await pooler.done)));
  await expect.poll(() => pooler.text('stderr')).toContain('process up');
  return { direct, pooled: direct.replace(postgres, folder) };
}
