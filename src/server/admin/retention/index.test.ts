import { sql } from 'kysely';
import { expect, test } from 'vitest';
import { openDatabase } from '../../platform/database/database.js';
import { RULES } from './index.js';

test('no row that refers to an old one can block its removal', async () => {
  const db = await openDatabase({ file: ':memory:' }, () => {});
  const { rows } = await sql`select m.name as child, k."table" as parent
    from sqlite_master m, pragma_foreign_key_list(m.name) k where m.type = 'table' and k.on_delete <> 'CASCADE'`.execute(
    db,
  );
  const blocks = ({ child, parent }) =>
    RULES.some(
      ({ table, only, along = {} }) => table === parent && !(child in along) && !only?.includes(`from ${child} `),
    );
  expect(rows.length).toBeGreaterThan(10);
  expect(rows.filter(blocks)).toEqual([]);
  await db.destroy();
});
