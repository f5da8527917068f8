import { sql } from 'kysely';
import { expect, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { freshInstallation } from '../support/server.js';
import { pooledDatabase } from './pgbouncer.js';

test('behind a transaction pooler, servers start together and again, work, and leave nothing on its sessions', async ({
  skip,
}) => {
  const { pooled: url } = await pooledDatabase(skip);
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
