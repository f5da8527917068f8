import type { Page } from '../api/fields.js';
import { LIMITS } from '../api/limits.js';

/** The items of every page, for a choice or a check that must miss none. A table shows one page at a time instead. */
export async function allItems<Item>(
  load: (page: { limit: number; cursor?: string }) => Promise<Page<Item>>,
): Promise<Item[]> {
  const all: Item[] = [];
  let cursor: string | undefined;
  do {
    const { items, next_cursor } = await load({ limit: LIMITS.pageSize, cursor });
    all.push(...items);
    cursor = next_cursor ?? undefined;
  } while (cursor);
  return all;
}
