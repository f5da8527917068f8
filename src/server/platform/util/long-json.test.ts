import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { attempt } from '../../../protocol/attempt.js';
import { isBulky, parseLong, stringifyLong } from './long-json.js';

const files = (count: number) => Array.from({ length: count }, (_, at) => ({ path: `é/"${at}",]`, size: at }));
const valueAndPiece = [fc.jsonValue({ maxDepth: 5 }), fc.integer({ min: 1, max: 40 })] as const;

test('a value is written as JSON.stringify writes it', async () => {
  await fc.assert(
    fc.asyncProperty(fc.jsonValue(), async (value) => {
      const object = { value, absent: undefined, holes: [undefined], at: new Date(0) };
      expect(await text(stringifyLong(object, '\n'))).toBe(`${JSON.stringify(object)}\n`);
    }),
  );
});

test.each(['', 'x'])('so are long texts and lists, with characters across the cuts (%j)', async (lead) => {
  const reply = { stdout: `${lead}${'😀'.repeat(300_000)}`, stderr: '\0"\\'.repeat(200_000), all: [files(20_001)] };
  const json = await text(stringifyLong(reply));
  expect(json === JSON.stringify(reply)).toBe(true);
  expect(JSON.stringify(await parseLong(Buffer.from(json))) === json).toBe(true);
});

test('a page of large items is bulky, and a full page of usual ones is not', () => {
  const pageOf = (length: number) => ({ items: Array(1000).fill({ details: { path: 'x'.repeat(length), to: null } }) });
  expect([100, 4000].map((length) => isBulky(pageOf(length)))).toEqual([false, true]);
});

test('a text is read as JSON.parse reads it, wherever it is cut', async () => {
  await fc.assert(
    fc.asyncProperty(...valueAndPiece, fc.nat(2), async (value, piece, indent) => {
      const json = ` ${JSON.stringify(value, null, indent)}\n`;
      expect(await parseLong(Buffer.from(json), Infinity, piece)).toEqual(JSON.parse(json));
    }),
    { numRuns: 1000 },
  );
});

test('a damaged text is refused, unless JSON.parse reads the same from it', async () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom('', ...',:[]{}"\\0')), { maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(...valueAndPiece, damage, async (value, piece, splices) => {
      const characters = [...JSON.stringify([value, { value }])];
      for (const [at, removed, added] of splices) characters.splice(at % (characters.length + 1), removed, added);
      const json = characters.join('');
      const parsed = await parseLong(Buffer.from(json), Infinity, piece).catch(() => undefined);
      expect(parsed).toEqual(attempt(() => JSON.parse(json)));
    }),
    { numRuns: 3000 },
  );
});

test.each([1, 20])('a member named __proto__ stays a member, and the last of two counts (%i)', async (piece) => {
  const json = '{"a":1,"__proto__":{"b":2},"c":[3],"a":4}';
  expect(JSON.stringify(await parseLong(Buffer.from(json), Infinity, piece))).toBe(
    '{"a":4,"__proto__":{"b":2},"c":[3]}',
  );
});

test('too many values, or too deep a nesting, are refused', async () => {
  const many = Buffer.from(JSON.stringify(Array(1000).fill(0)));
  expect(await parseLong(many, 1000, 10)).toHaveLength(1000);
  await expect(parseLong(many, 999, 10)).rejects.toThrow(RangeError);
  await expect(parseLong(Buffer.from('['.repeat(1_000_000)))).rejects.toThrow(RangeError);
});
