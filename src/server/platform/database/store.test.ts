import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import { expect, inject, onTestFinished, test } from 'vitest';
import { createDatabase } from '../../../../test/support/postgres.js';
import { LIMITS } from '../../../api/limits.js';
import { tryLock } from '../data-folder.js';
import { installationId, openDatabase } from './database.js';
import { fetchPage } from './paging.js';

function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-store-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, 'file');
}

async function fresh() {
  const location = inject('postgres') ? { url: await createDatabase(inject('postgres')) } : { file: scratchFile() };
  async function open() {
    const db = await openDatabase(location, () => {});
    onTestFinished(() => db.destroy());
    return db;
  }
  return { db: await open(), open };
}

const org = (id: string, name = id) => ({
  id,
  name,
  max_boxes: null,
  max_memory: null,
  max_disk: null,
  created_at: Date.UTC(2100, 0),
});

test('opening it again changes nothing', async () => {
  const { db, open } = await fresh();
  expect(await installationId(await open())).toBe(await installationId(db));
});

test('data from a newer version is refused', async () => {
  const { db, open } = await fresh();
  await sql`insert into kysely_migration (name, timestamp) values ('9999-future', '2100-01-01T00:00:00.000Z')`.execute(
    db,
  );
  await expect(open()).rejects.toThrow('newer Sandpen');
});

test('times, counts, text and bytes come back as they were', async () => {
  const { db } = await fresh();
  const row = org('o1', `'; -- 日本 😀 $1 ?`);
  expect(await db.insertInto('orgs').values(row).returningAll().execute()).toEqual([row]);
  expect(
    await db
      .selectFrom('orgs')
      .select((rows) => rows.fn.countAll().as('count'))
      .execute(),
  ).toEqual([{ count: 1 }]);

  const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  const { rows } =
    await sql`select ${bytes.subarray(1)}${sql.raw(inject('postgres') ? '::bytea' : '')} as bytes`.execute(db);
  expect(rows).toEqual([{ bytes: bytes.subarray(1) }]);
});

test('a bound boolean does not end the process', async () => {
  const { db } = await fresh();
  expect((await sql`select 1 as one where ${true}`.execute(db)).rows).toEqual([{ one: 1 }]);
});

test('a transaction that fails leaves nothing, and its statement works afterwards', async () => {
  const { db } = await fresh();
  const twice = db.transaction().execute(async (trx) => {
    for (const id of ['o1', 'o2']) await trx.insertInto('orgs').values(org(id, 'same')).returningAll().execute();
  });
  await expect(twice).rejects.toThrow(/unique/i);
  await db.insertInto('orgs').values(org('o3')).returningAll().execute();
  expect(await db.selectFrom('orgs').select('id').execute()).toEqual([{ id: 'o3' }]);
});

test('of racing conditional updates, one wins', async () => {
  const { db } = await fresh();
  await db.insertInto('orgs').values(org('o1')).execute();
  const claim = (max_boxes: number) =>
    db
      .transaction()
      .execute((trx) =>
        trx.updateTable('orgs').set({ max_boxes }).where('max_boxes', 'is', null).returning('id').execute(),
      );
  expect((await Promise.all([1, 2, 3, 4, 5].map(claim))).flat()).toHaveLength(1);
});

test('pages come newest first, and the last has no cursor', async () => {
  const { db } = await fresh();
  await db
    .insertInto('orgs')
    .values(['o1', 'o9', 'oa', 'oz'].map((id) => org(id)))
    .execute();
  const page = (cursor?: string) => fetchPage(db.selectFrom('orgs').selectAll(), { limit: 2, cursor }, ({ id }) => id);
  expect([await page(), await page('oa')]).toEqual([
    { items: ['oz', 'oa'], next_cursor: 'oa' },
    { items: ['o9', 'o1'], next_cursor: null },
  ]);
});

test('a lock has one holder at a time', () => {
  const path = scratchFile();
  const release = tryLock(path);
  expect(tryLock(path)).toBeUndefined();
  release?.();
  const again = tryLock(path);
  expect(again).toBeDefined();
  again?.();
});

test('a page that takes several queries is whole, and one of large rows ends early', async () => {
  const { db } = await fresh();
  const ids = Array.from({ length: 102 }, (_, at) => `o${999 - at}`);
  await db
    .insertInto('orgs')
    .values(ids.map((id) => org(id)))
    .execute();
  const page = (limit: number) => fetchPage(db.selectFrom('orgs').selectAll(), { limit }, ({ id }) => id);
  for (const limit of [50, 99, 100, 101, 102, 103])
    expect(await page(limit)).toEqual({ items: ids.slice(0, limit), next_cursor: limit < 102 ? ids[limit - 1] : null });

  const large = db.selectFrom('orgs').select(['id', sql.val('a'.repeat(LIMITS.pageBytes / 2)).as('text')]);
  expect(await fetchPage(large.where('id', '>', 'o996'), { limit: 10 }, ({ id }) => id)).toEqual({
    items: ['o999', 'o998'],
    next_cursor: 'o998',
  });
});
