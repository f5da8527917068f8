import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeText } from './text.js';

test('any text reads back from UTF-8, and from UTF-16 with a byte-order mark', () => {
  const text = fc.string({ unit: 'grapheme' }).filter((each) => !each.startsWith('\uFEFF'));
  const property = fc.property(text, (each) => {
    const wide = () => Buffer.from(`\uFEFF${each}`, 'utf16le');
    for (const bytes of [Buffer.from(each), Buffer.from(`\uFEFF${each}`), wide(), wide().swap16()])
      expect(decodeText(bytes, 'a.txt')).toBe(each);
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  ['Windows-1252', '636166e9'],
  ['UTF-8 that is cut short', '636166c3'],
  ['UTF-16 that is cut short', 'fffe630061'],
])('%s gets an error with the cause and the cure', (_, hex) => {
  expect(() => decodeText(Buffer.from(hex, 'hex'), 'a.txt')).toThrow(
    expect.objectContaining({
      message: expect.stringMatching(/^a.txt is not text in UTF-8/),
      hint: 'Save it as UTF-8.',
    }),
  );
});
