import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { expect, inject, onTestFinished, test } from 'vitest';
import { createDatabase } from '../../../../test/support/postgres.js';
import { createLayerGC } from '../../resources/images/layer-gc.js';
import { createPlatform } from '../index.js';
import { LEASE_MS, unlessTaken } from '../leases.js';
import { installationId, openDatabase } from './database.js';
import { MIGRATIONS, migrate } from './migrate.js';

const postgres = inject('postgres');
const ONLY_POSTGRES = 'only PostgreSQL has several servers';

async function open(location) {
  const db = await openDatabase(location, () => {});
  onTestFinished(() => db.destroy());
  return db;
}

/** Two servers' cores on one database and one clock, which the test moves. */
async function pair() {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-sharing-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const db = await open(postgres ? { url: await createDatabase(postgres) } : { file: join(folder, 'db') });
  const [clock, stopping] = [{ ms: 1000, now: () => clock.ms }, new AbortController()];
  onTestFinished(() => stopping.abort());
  const [a, b] = ['a', 'b'].map((serverId) =>
    createPlatform({ db, clock, log: console, settings: {}, serverId, signal: stopping.signal }),
  );
  return { db, clock, a, b };
}

async function leasedRow() {
  const { db, clock, a, b } = await pair();
  const [ours, theirs] = [a.leases.on('locks'), b.leases.on('locks')];
  await db
    .insertInto('locks')
    .values({ id: 'row', ...ours.fresh() })
    .execute();
  return { db, clock, a, ours, theirs, row: () => db.selectFrom('locks').selectAll().executeTakeFirst() };
}

test('a live lease can be neither taken, written over nor released by another server', async () => {
  const { db, clock, theirs, row } = await leasedRow();
  const before = await row();
  clock.ms += LEASE_MS - 1;
  await db.updateTable('locks').set(unlessTaken(theirs.fresh(), clock.ms)).execute();
  await theirs.release('row');
  expect([await theirs.take('row'), await theirs.takeLapsed(), await row()]).toEqual([undefined, [], before]);
});

test('a kept lease is renewed, and its keeper hears when it is lost', async () => {
  const { db, clock, ours, theirs, row } = await leasedRow();
  const { signal } = ours.keep('row');
  clock.ms += 5000;
  await expect.poll(row).toMatchObject({ lease_until: clock.ms + LEASE_MS });
  expect(signal.aborted).toBe(false);
  await db.updateTable('locks').set(theirs.fresh()).execute();
  await expect.poll(() => signal.aborted).toBe(true);
});

test.each(['lapsed', 'given up'])('of all who go for a lease that is %s, one gets it', async (how) => {
  const { clock, a, ours, theirs } = await leasedRow();
  if (how === 'lapsed') clock.ms += LEASE_MS;
  else await a.leases.giveUp();
  expect((await Promise.all([ours, theirs, ours, theirs].map((each) => each.takeLapsed()))).flat()).toHaveLength(1);
});

test("jobs of one name never overlap, and a dead server's lock is passed on", async () => {
  const { db, a, b } = await pair();
  await db.insertInto('locks').values({ id: 'name', lease_owner: 'dead', lease_until: 0 }).execute();
  const steps = [];
  async function job() {
    steps.push('in');
    await sleep(20);
    steps.push('out');
    throw new Error('A failure ends the turn too.');
  }
  await Promise.allSettled([a, b, a, b].map(({ exclusively }) => exclusively('name', job)));
  expect(steps.join(' ')).toBe('in out in out in out in out');
  expect(await db.selectFrom('locks').selectAll().execute()).toEqual([]);
});

async function keepers(unrecorded = async (ids) => ids, beforeRemoval = async () => {}) {
  const { a, b } = await pair();
  // Only servers that share a database write their holds down.
  const settings = { 'database-url': 'postgres://db.example.com/sandpen' };
  const present = new Set(['one', 'two']);
  const layers = { list: async () => [...present], remove: (id) => beforeRemoval().then(() => present.delete(id)) };
  return {
    present,
    user: createLayerGC({ ...a, settings }, layers, unrecorded),
    remover: createLayerGC({ ...b, settings, notifier: a.notifier }, layers, unrecorded),
  };
}

test('a layer that another server begins to hold during a collection survives it', async () => {
  let hold: Disposable;
  const { present, user, remover } = await keepers(async (ids) => {
    hold ??= await user.hold(['one']);
    return ids;
  });
  await remover.collect();
  expect([...present]).toEqual(['one']);
  hold[Symbol.dispose]();
  await expect.poll(() => remover.collect().then(() => present.size)).toBe(0);
});

test('a hold waits out a removal that had begun, so what it then sees stays true', async () => {
  let seen: Promise<boolean>;
  const { present, user, remover } = await keepers(undefined, async () => {
    seen ??= user.hold(['one']).then(() => present.has('one'));
    await sleep(200);
  });
  await remover.collect();
  expect(await seen).toBe(false);
});

test('no migration takes away what the release before it uses', () => {
  const statements = Object.values(MIGRATIONS).flatMap((text) => text.split(';'));
  const breaks = (text: string) =>
    /\b(drop (table|column)|rename|alter column)\b/i.test(text) ||
    (/add column.*not null/is.test(text) && !/default/i.test(text));
  expect(statements.filter(breaks)).toEqual([]);
});

test('servers that start together on an empty database agree', async ({ skip }) => {
  skip(!postgres, ONLY_POSTGRES);
  const url = await createDatabase(postgres);
  const ids = await Promise.all(Array.from({ length: 5 }, () => open({ url }).then(installationId)));
  expect(new Set(ids).size).toBe(1);
});

test('a migration that must wait for a table lets requests through meanwhile', async ({ skip }) => {
  skip(!postgres, ONLY_POSTGRES);
  const { db } = await pair();
  const waiting = sql`select 1 from pg_locks where not granted and relation = 'orgs'::regclass`;
  const slow = await db.startTransaction().execute();
  await slow.selectFrom('orgs').selectAll().execute();
  const migrating = migrate(db, { ...MIGRATIONS, '9999-next': 'alter table orgs add column next text' });
  await expect.poll(async () => (await waiting.execute(db)).rows).toHaveLength(1);
  await db.selectFrom('orgs').selectAll().execute();
  await slow.commit().execute();
  await migrating;
  expect((await sql`select next from orgs`.execute(db)).rows).toEqual([]);
});
