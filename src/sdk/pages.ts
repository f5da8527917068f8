import type { Page } from '../api/fields.js';
import { LIMITS } from '../api/limits.js';

type List<Item> = (page: { limit: number; cursor?: string }) => Promise<Page<Item>>;

/** Follows the cursor, until there are `limit` items or no more. */
export async function gather<Item>(list: List<Item>, limit = Infinity): Promise<Page<Item>> {
  const all: Page<Item> = { items: [], next_cursor: null };
  do {
    const page = await list({
      limit: Math.min(limit - all.items.length, LIMITS.pageSize),
      cursor: all.next_cursor ?? undefined,
    });
    all.items.push(...page.items);
    all.next_cursor = page.next_cursor;
  } while (all.next_cursor && all.items.length < limit);
  return all;
}

/** The items of every page, for a choice or a check that must miss none. */
export async function allItems<Item>(list: List<Item>): Promise<Item[]> {
  return (await gather(list)).items;
}
