import fc from 'fast-check';
import { expect, test } from 'vitest';
import { applyEdit } from './edit.js';

const edit = (bytes: Buffer, old_text: string, new_text: string, all = false) =>
  applyEdit(bytes, { path: 'f', old_text, new_text, all }).bytes;

test('every byte around an edit stays, and the new text is taken as it is', () => {
  const around = fc.uint8Array({ min: 14, max: 254 });
  fc.assert(
    fc.property(around, around, fc.string({ unit: 'grapheme' }), (before, after, text) => {
      const file = (middle: string) => Buffer.concat([before, Buffer.from(middle), after]);
      expect(edit(file('\té\t'), '\té\t', `$&${text}`)).toEqual(file(`$&${text}`));
    }),
  );
});

test.each(['utf8', 'utf16le', 'utf16be'] as const)(
  'a Windows file in %s keeps its mark and its line ends',
  (encoding) => {
    const file = (text: string) =>
      encoding === 'utf16be'
        ? Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()
        : Buffer.from(`\uFEFF${text}`, encoding);
    expect(edit(file('a\r\né\r\nc\r\n'), 'a\né', 'x\ny')).toEqual(file('x\r\ny\r\nc\r\n'));
    expect(edit(file('a\r\nc\r\n'), 'a', 'a\nb')).toEqual(file('a\r\nb\r\nc\r\n'));
  },
);

test('text that is missing, or is there twice, is refused unless all is meant', () => {
  expect(() => edit(Buffer.from('a a'), 'b', '')).toThrow('is not in f');
  expect(() => edit(Buffer.from('a a'), 'a', '')).toThrow('2 times');
  expect(edit(Buffer.from('a a'), 'a', 'b', true).toString()).toBe('b b');
  expect(() => edit(Buffer.alloc(1e5, 'a'), 'a', 'b'.repeat(1e5), true)).toThrow('too large');
});

test('a long, repetitive text is found wherever a short one would be', () => {
  const runs = (maxLength: number) =>
    fc.string({ unit: fc.constantFrom('a'.repeat(130), `${'a'.repeat(129)}b`), minLength: 2, maxLength });
  fc.assert(
    fc.property(runs(20), runs(4), runs(20), (before, sought, after) => {
      const file = `${before}${sought}${after}`;
      expect(edit(Buffer.from(file), sought, '-', true).toString()).toBe(file.replaceAll(sought, '-'));
    }),
  );
});
