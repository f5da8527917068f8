/** Far below what either database binds in one statement, and short enough to hold few rows' locks at once. */
export const BATCH = 500;

export function* inBatches<Item>(items: Item[]): Generator<Item[]> {
  for (let at = 0; at < items.length; at += BATCH) yield items.slice(at, at + BATCH);
}
