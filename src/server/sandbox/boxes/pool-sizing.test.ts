import fc from 'fast-check';
import { expect, test } from 'vitest';
import { earnedSize, KEEP_MS, MAX_EARNED, NO_DEMAND, shareBudget, type Want, withCreate } from './pool-sizing.js';

const MINUTE = 60_000;
const REFILL = { ms: 100, atOnce: 1 };

const after = (times: number[], refill = REFILL) =>
  times.reduce((demand, at) => withCreate(demand, at, refill), NO_DEMAND);
const every = (ms: number, count: number) => Array.from({ length: count }, (_, index) => index * ms);
const burst = (at: number, count: number) => Array.from({ length: count }, () => at);

test('one create earns nothing, nor do two that are far apart', () => {
  expect(earnedSize(after([0]), 0)).toBe(0);
  expect(earnedSize(after([0, KEEP_MS.most]), KEEP_MS.most)).toBe(0);
});

test('a steady caller has a pool at each next create, and it goes once the caller does', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1000, max: KEEP_MS.most - 1 }), fc.integer({ min: 2, max: 200 }), (ms, count) => {
      const demand = after(every(ms, count));
      const last = (count - 1) * ms;
      expect(earnedSize(demand, last + ms)).toBe(2);
      expect(earnedSize(demand, last + 2 * (ms + MINUTE))).toBe(0);
    }),
  );
});

test('a single burst is kept for two minutes, and bursts that recur are kept until the next', () => {
  const trickle = every(5000, 300);
  const once = after([...burst(0, 10), ...trickle.slice(1, 48)]);
  expect(earnedSize(once, 4 * MINUTE)).toBe(2);
  expect(earnedSize(after(burst(0, 10)), KEEP_MS.least - 1)).toBe(11);
  const twice = after([...burst(0, 10), ...burst(10 * MINUTE, 10), ...trickle.slice(0, 240)].sort((a, b) => a - b));
  expect(earnedSize(twice, 20 * MINUTE)).toBeGreaterThan(10);
});

test('slow starts need as many boxes as are taken during one', () => {
  expect(earnedSize(after(every(1000, 50), { ms: 3500, atOnce: 8 }), 50_000)).toBe(5);
});

test('any demand earns a bounded size, which only falls while no create comes, down to nothing', () => {
  const pauses = fc.array(fc.oneof(fc.nat(200), fc.nat(20 * MINUTE)), { minLength: 1, maxLength: 300, size: 'max' });
  fc.assert(
    fc.property(pauses, (all) => {
      let now = 0;
      const times = all.map((ms) => {
        now += ms;
        return now;
      });
      const demand = after(times);
      const sizes = every(MINUTE, 31).map((ms) => earnedSize(demand, now + ms));
      expect(sizes).toEqual(sizes.toSorted((a, b) => b - a));
      expect(sizes[0]).toBeLessThanOrEqual(Math.min(MAX_EARNED, times.length + 1));
      expect(sizes.at(-1)).toBe(0);
      expect(demand.periods.length).toBeLessThanOrEqual(62);
    }),
  );
});

const uncapped = (id: string) => ({ id, max_boxes: null, max_memory: null, max_disk: null });
const want = (id: string, size: number, more: Partial<Want> = {}): Want => ({
  org: uncapped(id),
  size,
  isPinned: false,
  cost: { memory: 1, disk: 0 },
  memoryLimit: 10,
  ...more,
});
const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

test("an org's pins come before its demand, and never before another org's", () => {
  const wants = [want('a', 9), want('a', 100, { isPinned: true }), want('b', 3)];
  expect(shareBudget(wants, { memory: 10, disk: 0 })).toEqual([0, 7, 3]);
});

test('the sizes stay within what is wanted, the budget and the quotas', () => {
  const cap = (most: number) => fc.option(fc.nat(most));
  const org = fc.record({ max_boxes: cap(20), max_memory: cap(200), max_disk: cap(50) });
  const room = (most: number) => fc.record({ memory: fc.integer({ min: 1, max: most }), disk: fc.nat(most) });
  const pool = fc.record({ owner: fc.nat(2), size: fc.nat(20), isPinned: fc.boolean(), cost: room(5) });
  fc.assert(
    fc.property(fc.tuple(org, org, org), fc.array(pool), room(100), (orgs, pools, budget) => {
      const wants = pools.map(({ owner, size, ...more }) =>
        want('', size, { ...more, org: { ...uncapped(`${owner}`), ...orgs[owner] } }),
      );
      const sizes = shareBudget(wants, budget);
      const total = (each: (one: Want) => number, id?: string) =>
        sum(wants.map((one, at) => (id && one.org.id !== id ? 0 : each(one) * (sizes[at] ?? 0))));
      for (const [at, one] of wants.entries()) {
        expect(sizes[at]).toBeLessThanOrEqual(one.size);
        expect(total(() => 1, one.org.id)).toBeLessThanOrEqual(one.org.max_boxes ?? Infinity);
        expect(total(({ memoryLimit }) => memoryLimit, one.org.id)).toBeLessThanOrEqual(one.org.max_memory ?? Infinity);
        expect(total(({ cost }) => cost.disk, one.org.id)).toBeLessThanOrEqual(one.org.max_disk ?? Infinity);
      }
      expect(total(({ cost }) => cost.memory)).toBeLessThanOrEqual(budget.memory);
      expect(total(({ cost }) => cost.disk)).toBeLessThanOrEqual(budget.disk);
    }),
  );
});

test('no budget goes unused, and an org that is left short has no less than any other, but for one box', () => {
  const pool = fc.record({ id: fc.constantFrom('a', 'b', 'c'), size: fc.nat(20), isPinned: fc.boolean() });
  fc.assert(
    fc.property(fc.array(pool), fc.nat(60), (pools, memory) => {
      const wants = pools.map(({ id, size, isPinned }) => want(id, size, { isPinned }));
      const sizes = shareBudget(wants, { memory, disk: 0 });
      expect(sum(sizes)).toBe(Math.min(memory, sum(pools.map(({ size }) => size))));
      const orgs = ['a', 'b', 'c'].map((id) => ({
        got: sum(sizes.filter((_, at) => pools[at]?.id === id)),
        wanted: sum(pools.filter((each) => each.id === id).map(({ size }) => size)),
      }));
      const most = Math.max(...orgs.map(({ got }) => got));
      for (const { got, wanted } of orgs) if (got < wanted) expect(got).toBeGreaterThanOrEqual(most - 1);
    }),
  );
});
