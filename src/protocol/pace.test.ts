import { afterEach, expect, test, vi } from 'vitest';
import { filterPaced, forEachPaced, indexPaced, mapPaced, paced } from './pace.js';

afterEach(() => void vi.useRealTimers());

/** Work on an item takes `ms` by the clock. Other work is waiting from the start. */
async function orderOf(ms: number, loop: (work: (item: number) => void) => Promise<unknown>) {
  vi.useFakeTimers({ toFake: ['Date'] });
  const order: unknown[] = [];
  setImmediate(() => order.push('other'));
  await loop((item) => {
    order.push(item);
    vi.setSystemTime(Date.now() + ms);
  });
  return [...order];
}

async function throughStream(items: number[], work: (item: number) => void) {
  for await (const item of paced(items)) work(item);
}

test.each([forEachPaced, mapPaced, filterPaced, indexPaced, throughStream])(
  '$name lets other work in after a few milliseconds, and not before',
  async (loop) => {
    expect(await orderOf(1, (work) => loop([1, 2, 3], work))).toEqual([1, 2, 'other', 3]);
    expect(await orderOf(0, (work) => loop([1, 2, 3], work))).toEqual([1, 2, 3]);
  },
);
