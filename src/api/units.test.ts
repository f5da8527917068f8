import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDuration, formatSize, parseDuration, parseSize } from './units.js';

test('durations and sizes read as people write them', () => {
  expect(['90', '0.5', '30s', '5m', '2h', '1d', '250ms'].map(parseDuration)).toEqual([
    90, 0.5, 30, 300, 7200, 86_400, 0.25,
  ]);
  expect(['512M', '2G', '2Gi', '2gb', '1.5K', '7'].map(parseSize)).toEqual([
    2 ** 29,
    2 ** 31,
    2 ** 31,
    2 ** 31,
    1536,
    7,
  ]);
});

test.each(['', '-1', '1e3', '0x10', '5 minutes', '1,5', 'Infinity', '9'.repeat(30)])('%j is neither', (text) => {
  expect(() => parseDuration(text)).toThrow('not a duration');
  expect(() => parseSize(text)).toThrow('not a size');
});

test('what is printed can be read back, within its rounding', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 2 ** 24 }), (amount) => {
      expect(Math.abs(parseDuration(formatDuration(amount)) / amount - 1)).toBeLessThan(0.05);
      expect(Math.abs(parseSize(formatSize(amount * 999)) / (amount * 999) - 1)).toBeLessThan(0.05);
    }),
  );
});
