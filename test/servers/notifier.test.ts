import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { expect, inject, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../src/server/platform/database/database.js';
import { createNotifier } from '../../src/server/platform/notifier.js';
import { createDatabase } from '../support/postgres.js';
import { pooledDatabase } from './pgbouncer.js';

/** Below the slow poll, so a wait that ends true within it was notified. */
const BEFORE_POLL_MS = 25_000;
/** Above the quick poll of a server that cannot listen. */
const QUIET_MS = 700;

/** As much of a server as the notifier needs, with connections of its own. */
async function serverOn(url: string, serverId: string) {
  const db = await openDatabase({ url }, () => {});
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort() ?? db.destroy());
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const said = [];
  const log = { debug() {}, info: (line) => said.push(line), error: console.error };
  const notifier = createNotifier({ db, clock: Date, log, settings: { 'database-url': url }, serverId, signal });
  const server = {
    db,
    said,
    reads: 0,
    subscribe: (topic: string) => notifier.subscribe([topic], signal),
    notify: (...topics: string[]) => notifier.notify(db, ...topics),
    /** The transaction stays open after `notify`, so a waiter that was woken too early would miss the row. */
    write: (id: string) =>
      db.transaction().execute(async (trx) => {
        await trx.insertInto('cancelled_calls').values({ id, created_at: 0 }).execute();
        await notifier.notify(trx, id);
        await sleep(100);
      }),
    /** Resolves with the row, and counts its reads. */
    waitFor(id: string) {
      function read() {
        server.reads++;
        return db.selectFrom('cancelled_calls').select('id').where('id', '=', id).executeTakeFirst();
      }
      return notifier.until([id], read, Boolean, { signal, ms: BEFORE_POLL_MS });
    },
  };
  return server;
}

async function listeners(db): Promise<number[]> {
  const { rows } = await sql`select pid from pg_stat_activity
    where datname = current_database() and query like 'listen %' and state = 'idle'`.execute(db);
  return rows.map(({ pid }) => pid);
}

async function untilListening(server): Promise<void> {
  using changes = server.subscribe('nothing');
  await expect.poll(() => changes.wait(QUIET_MS)).toBe(false);
}

/** One read before the wait and one after the notification. A wait that ran out would not show as notified. */
async function expectWokenWithoutPolling(waiter, writer, id: string): Promise<void> {
  await untilListening(waiter);
  waiter.reads = 0;
  using changes = waiter.subscribe(id);
  const found = waiter.waitFor(id);
  await writer.notify('another topic');
  await sleep(2 * QUIET_MS);
  expect(waiter.reads).toBe(1);
  await writer.write(id);
  expect(await changes.wait(BEFORE_POLL_MS)).toBe(true);
  expect(await found).toEqual({ id });
  expect(waiter.reads).toBe(2);
}

async function pair() {
  const url = await createDatabase(inject('postgres'));
  return Promise.all([serverOn(url, 'waiter'), serverOn(url, 'writer')]);
}

test('a wait makes no query, and is woken once a write on another server has committed', async () => {
  const [waiter, writer] = await pair();
  await expectWokenWithoutPolling(waiter, writer, 'row');
});

test('every topic of a burst arrives, though they do not fit in one message', async () => {
  const [waiter, writer] = await pair();
  await untilListening(waiter);
  const topics = Array.from({ length: 500 }, (_, n) => `${n}`.padEnd(99, 'x'));
  const waits = topics.map((topic) => waiter.subscribe(topic).wait(BEFORE_POLL_MS));
  await writer.notify(...topics);
  expect(new Set(await Promise.all(waits))).toEqual(new Set([true]));
});

test('when the listening connection is killed, a write in the gap is seen, and the server listens again', async () => {
  const [waiter, writer] = await pair();
  await expect.poll(() => listeners(writer.db)).toHaveLength(2);
  const killed = await listeners(writer.db);
  const found = waiter.waitFor('in the gap');
  for (const pid of killed) await sql`select pg_terminate_backend(${pid})`.execute(writer.db);
  // With no notification, as if it had been sent while nobody listened.
  await writer.db.insertInto('cancelled_calls').values({ id: 'in the gap', created_at: 0 }).execute();
  const timedOut = sleep(BEFORE_POLL_MS - 1000, 'only the end of the wait read it', { ref: false });
  expect(await Promise.race([found, timedOut])).toEqual({ id: 'in the gap' });

  await expect.poll(async () => (await listeners(writer.db)).filter((pid) => !killed.includes(pid))).toHaveLength(2);
  await expectWokenWithoutPolling(waiter, writer, 'afterwards');
});

test('behind PgBouncer a server polls, leaves no LISTEN on a shared session, and still wakes the others', async ({
  skip,
}) => {
  const urls = await pooledDatabase(skip);
  const [pooled, direct] = await Promise.all([serverOn(urls.pooled, 'pooled'), serverOn(urls.direct, 'direct')]);
  await expect.poll(() => pooled.said.join()).toContain('behind a pooler');
  const found = pooled.waitFor('polled');
  await expect.poll(() => pooled.reads).toBeGreaterThan(2);
  await direct.write('polled');
  expect(await found).toEqual({ id: 'polled' });
  for (let sessions = 0; sessions < 8; sessions++)
    expect((await sql`select pg_listening_channels()`.execute(pooled.db)).rows).toEqual([]);

  await expectWokenWithoutPolling(direct, pooled, 'notified');
});
