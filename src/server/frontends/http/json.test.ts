import fc from 'fast-check';
import { expect, test } from 'vitest';
import { measureJson } from '../../../protocol/json.js';

const depth = (value: unknown): number =>
  value && typeof value === 'object' ? 1 + Math.max(0, ...Object.values(value).map(depth)) : 0;

test('depth is measured without parsing, whatever the strings hold', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => void expect(measureJson(JSON.stringify(value)).depth).toBe(depth(value))),
  );
});
