import { type RawBuilder, type SelectQueryBuilder, type SqlBool, sql } from 'kysely';
import type { Page, PageQuery } from '../../../api/fields.js';
import { LIMITS } from '../../../api/limits.js';
import { createPacer, mapPaced } from '../../../protocol/pace.js';
import type { Tables } from './schema.js';

/** Far below what either database binds in one statement, and short enough to hold few rows' locks at once. */
export const BATCH = 500;

export function* inBatches<Item>(items: Item[]): Generator<Item[]> {
  for (let at = 0; at < items.length; at += BATCH) yield items.slice(at, at + BATCH);
}

/** A search: the column holds the text, in either case. With no text, every row passes. */
export function holds(column: string, text: string | undefined): RawBuilder<SqlBool> {
  if (!text) return sql`1 = 1`;
  return sql`lower(${sql.ref(column)}) like lower(${`%${text.replace(/[%_!]/g, '!$&')}%`}) escape '!'`;
}

/** A row can hold megabytes, such as a command's arguments, and a query reads all its rows in one go. A usual page takes one. */
const PAGE_ROWS_AT_ONCE = 100;

function textLengthOf(row: object): number {
  return Object.values(row).reduce<number>((sum, value) => sum + (typeof value === 'string' ? value.length : 0), 0);
}

/** Newest first. The cursor is the last id, so rows that come or go between pages shift nothing. */
export async function fetchPage<Table extends keyof Tables, Row extends { id: string }, Item>(
  query: SelectQueryBuilder<Tables, Table, Row>,
  { limit, cursor }: PageQuery,
  present: (row: Row) => Item,
): Promise<Page<Item>> {
  const pace = createPacer();
  const taken: Row[] = [];
  let bytes = 0;
  for (let last = cursor; ; await pace()) {
    // One more than the page takes shows whether another page follows.
    const wanted = Math.min(limit - taken.length, PAGE_ROWS_AT_ONCE) + 1;
    const rows = await (last ? query.where(sql`id`, '<', last) : query)
      .orderBy(sql`id`, 'desc')
      .limit(wanted)
      .execute();
    for (const row of rows) {
      if (taken.length === limit || bytes >= LIMITS.pageBytes)
        return { items: await mapPaced(taken, present), next_cursor: last ?? null };
      taken.push(row);
      bytes += textLengthOf(row);
      last = row.id;
    }
    if (rows.length < wanted) return { items: await mapPaced(taken, present), next_cursor: null };
  }
}
