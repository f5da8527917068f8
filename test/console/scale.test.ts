/** @module-tag full */
import { join } from 'node:path';
import { sql } from 'kysely';
import { beforeAll, expect, test } from 'vitest';
import { addRecords } from '../../bench/records.js';
import { LIMITS } from '../../src/api/limits.js';
import { openDatabase } from '../../src/server/platform/database/database.js';
import type { Database } from '../../src/server/platform/database/schema.js';
import { useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';
import { follow, press, sees, useConsole } from './support.js';

const server = useServer();
const { visit } = useConsole(server);

/** Copies of the one real run. */
async function addRuns(db: Database, count: number) {
  const { id, ...rest } = await db.selectFrom('runs').selectAll().executeTakeFirstOrThrow();
  const columns = sql.raw(Object.keys(rest).join());
  await sql`
    with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < ${count})
    insert into runs (id, ${columns}) select 'r00' || (1000000000 + n), ${columns} from numbers, runs where id = ${id}
  `.execute(db);
}

/** Copies of the one real environment, under other names. */
async function addEnvironments(db: Database, count: number) {
  const real = await db.selectFrom('environments').selectAll().executeTakeFirstOrThrow();
  for (let n = 0; n < count; n++)
    await db
      .insertInto('environments')
      .values({ ...real, id: `n00${n}`, name: `copy-${n}` })
      .execute();
}

beforeAll(async () => {
  const skills = skillsOn(server);
  await skills.add('copy', { entry: 'cat' });
  await skills.run('copy');
  const source = await server.client.boxes.create();
  await source.promote({ name: 'real' });
  await source.delete();
  await server.kill('SIGTERM');
  const db = await openDatabase({ file: join(server.home, 'store/sandpen.db') }, () => {});
  await addRecords(db, 1000, 5000);
  await addRuns(db, 9999);
  await addEnvironments(db, LIMITS.pageSize);
  await server.start();
  // They have no disks, and deleting them one by one would take longer than the tests.
  return async () => {
    await sql`update boxes set deleted_at = 1 where active_at = 0`.execute(db);
    await db.destroy();
  };
});

test.for([
  ['boxes', '1,000'],
  ['sessions', '1,000'],
  ['runs', '10,000'],
])('a long list of %s loads and draws one page, and each page has a URL', async ([list, count]) => {
  const page = await visit(`/${list}`);
  const firstLink = () => page.locator('tbody a').first().getAttribute('href');
  await sees(page.getByRole('navigation', { name: 'Filter by state' }), count);
  const [request] = await Promise.all([page.waitForRequest(`**/v1/${list}?*`), page.reload()]);
  expect(request.url()).toMatch(/limit=50$/);
  await expect.poll(() => page.locator('tbody tr').count()).toBe(50);

  const first = await firstLink();
  await follow(page, 'Next page');
  await expect.poll(firstLink).not.toBe(first);
  const second = await firstLink();
  await page.reload();
  expect(await firstLink()).toBe(second);
});

test('a long timeline starts at its end', async () => {
  const page = await visit('/sessions/s001000000001');
  const shown = () => page.locator('.timeline > li').count();
  await expect.poll(shown).toBe(200);
  await press(page, 'Show earlier events');
  await expect.poll(shown).toBe(400);
});

test('a choice offers what lies beyond the first page', async () => {
  const page = await visit('/boxes');
  await press(page, 'New box');
  await expect.poll(() => page.locator('datalist option[value^="copy-"]').count()).toBe(LIMITS.pageSize);
});
