import { chmodSync, existsSync, mkdtempSync, writeFileSync } from 'node:fs';

import { join } from 'node:path';
import { sql } from 'kysely';
import { expect, inject, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { createDatabase } from '../support/postgres.js';
import { launch } from '../support/processes.js';
import { freshInstallation } from '../support/server.js';

const PGBOUNCER = '/usr/sbin/pgbouncer';

/** A new database, behind PgBouncer on a Unix socket. Each transaction gets the next of its sessions. */
async function pooledDatabase() {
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
  return direct.replace(postgres, folder);
}

test('behind a transaction pooler, servers start together and again, work, and leave nothing on its sessions', async ({
  skip,
}) => {
  skip(!existsSync(PGBOUNCER), 'it needs PgBouncer: sudo apt-get install pgbouncer');
  const url = await pooledDatabase();
  const open = () => openDatabase({ url }, () => {});
  const [db, ...others] = await Promise.all([open(), open(), open(), open()]);
  for (const other of others) await other.destroy();
  onTestFinished(() => db.destroy());
  for (let starts = 0; starts < 8; starts++) await (await open()).destroy();

  const server = freshInstallation();
  server.env.SANDPEN_DATABASE_URL = url;
  await server.start();
  const { id } = await server.client.boxes.create();
  const { key } = await server.client.storage.put('note', 'stored');
  await server.kill();
  await server.start();
  expect((await (await server.client.boxes.get(id)).exec('echo ran')).stdout).toBe('ran\n');
  expect(await server.client.storage.readText(key)).toBe('stored');

  const limit = sql`select current_setting('idle_in_transaction_session_timeout') as value`;
  for (let sessions = 0; sessions < 8; sessions++) {
    expect((await db.transaction().execute((trx) => limit.execute(trx))).rows).toEqual([{ value: '10s' }]);
    expect((await limit.execute(db)).rows).toEqual([{ value: '0' }]);
  }
  const locks = sql`select 1 from pg_locks, pg_database
    where locktype = 'advisory' and database = pg_database.oid and datname = current_database()`;
  expect((await locks.execute(db)).rows).toEqual([]);
});
