import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MiB } from '../../../api/limits.js';
import { DiskLedger, WATCHED_BYTES } from './disk-ledger.js';

const RESERVE = 512 * MiB;
const steps = fc.array(fc.record({ hog: fc.integer({ min: 1, max: 32 }), rewritten: fc.nat(2) }), {
  minLength: 300,
  maxLength: 300,
});

test('a box that keeps growing is stopped above the reserve, and one that rewrites a little is not', () => {
  fc.assert(
    fc.property(steps, (ticks) => {
      const written = new Map([
        ['hog', 0],
        ['steady', 0],
      ]);
      let free = RESERVE + WATCHED_BYTES;
      const ledger = new DiskLedger(RESERVE, free, new Map(written));
      for (const { hog, rewritten } of ticks) {
        written.set('hog', written.get('hog') + hog * MiB).set('steady', written.get('steady') + (rewritten * MiB) / 8);
        free -= hog * MiB;
        const over = ledger.record(free, new Map(written));
        if (over.length > 0) return void expect([over, free > RESERVE]).toEqual([['hog'], true]);
      }
      expect.unreachable();
    }),
  );
});

test('no box answers for what the host took, or for what has been freed again', () => {
  const ledger = new DiskLedger(RESERVE, RESERVE + WATCHED_BYTES, new Map([['box', 0]]));
  for (let round = 1; round <= 20; round++) {
    expect(ledger.record(RESERVE + WATCHED_BYTES - 100 * MiB, new Map([['box', round * 100 * MiB]]))).toEqual([]);
    expect(ledger.record(RESERVE + WATCHED_BYTES, new Map([['box', round * 100 * MiB]]))).toEqual([]);
  }
  expect(ledger.takeUnexplained()).toBe(false);
  expect(ledger.record(100 * MiB, new Map([['box', 2001 * MiB]]))).toEqual([]);
  expect([ledger.takeUnexplained(), ledger.takeUnexplained()]).toEqual([true, false]);
});
