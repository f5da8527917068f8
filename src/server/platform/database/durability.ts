import { closeSync, fdatasync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { sql } from 'kysely';
import { grouped } from '../util/async.js';
import { keepHeadroom } from './headroom.js';
import { isPostgres } from './postgres.js';
import type { Database } from './schema.js';
import { BUSY_TIMEOUT_MS } from './sqlite.js';

// SQLite commits without an fsync, which would block the event loop and slow every command. A commit is in the
// write-ahead log when it returns, so one fsync of that file, off the main thread, makes all commits so far durable.

const READER_WAIT = { tries: 600, ms: 100 };

const syncFile = promisify(fdatasync);

interface Log {
  databaseFile: string;
  sync(): Promise<void>;
}

const logs = new WeakMap<Database, Promise<Log | undefined>>();

async function findLog(db: Database): Promise<Log | undefined> {
  if (isPostgres(db)) return undefined;
  const databaseFile = (await sql<{ file: string }>`pragma database_list`.execute(db)).rows[0]?.file;
  if (!databaseFile) return undefined;
  const sync = grouped(async () => {
    // Closing a descriptor drops the process's locks on that file. SQLite holds none on the log.
    const log = openSync(`${databaseFile}-wal`, 'r');
    await syncFile(log).finally(() => closeSync(log));
  });
  return { databaseFile, sync };
}

function logOf(db: Database): Promise<Log | undefined> {
  if (db.isTransaction) throw new Error('A transaction cannot be made durable before it commits.');
  const log = logs.get(db) ?? findLog(db);
  logs.set(db, log);
  return log;
}

/**
 * Resolves once every commit so far would survive a power cut. Call it before acknowledging a change, and before
 * deleting or moving bytes on the strength of a commit. PostgreSQL's commits are durable already.
 */
export async function makeDurable(db: Database): Promise<void> {
  await (await logOf(db))?.sync();
}

/** Returns false if another connection, such as a backup's, is reading. To wait for it would block the event loop. */
function truncateLog(db: Database): Promise<boolean> {
  return db.connection().execute(async (connection) => {
    await sql`pragma busy_timeout = 0`.execute(connection);
    try {
      const { rows } = await sql<{ busy: number }>`pragma wal_checkpoint(truncate)`.execute(connection);
      return rows[0]?.busy === 0;
    } finally {
      await sql`pragma busy_timeout = ${sql.lit(BUSY_TIMEOUT_MS)}`.execute(connection);
    }
  });
}

/**
 * Takes deleted and overwritten values out of SQLite's files. `secure_delete` zeroes them in their pages, but the log
 * still holds earlier copies of those pages. It does nothing on PostgreSQL.
 */
export async function eraseDeleted(db: Database): Promise<void> {
  const log = await logOf(db);
  if (!log) return;
  // The checkpoint's own fsync runs on the main thread, so leave it little to do.
  await log.sync();
  for (let tries = 1; !(await truncateLog(db)); tries++) {
    if (tries === READER_WAIT.tries)
      throw new Error("Another program is reading the database, so its log can't be cleared.");
    await sleep(READER_WAIT.ms);
  }
  await log.sync();
  await keepHeadroom(log.databaseFile);
}
