import fc from 'fast-check';
import { expect, test } from 'vitest';
import { measureJson } from '../../../protocol/json.js';
import { inPieces } from './reply.js';

const depth = (value: unknown): number =>
  value && typeof value === 'object' ? 1 + Math.max(0, ...Object.values(value).map(depth)) : 0;

test('depth is measured without parsing, whatever the strings hold', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => void expect(measureJson(JSON.stringify(value)).depth).toBe(depth(value))),
  );
});

test.each(['', 'x'])('a long reply in pieces is the same JSON, with characters across the cuts (%j)', (lead) => {
  const reply = {
    id: null,
    stdout: `${lead}${'😀'.repeat(300_000)}`,
    stderr: '\0"\\'.repeat(200_000),
    truncated: true,
  };
  expect([...inPieces(reply)].join('')).toBe(`${JSON.stringify(reply)}\n`);
});
