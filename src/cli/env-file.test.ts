import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SandpenError } from '../api/errors.js';
import { parseEnvFile } from './env-file.js';

const parse = (content: string | Buffer) => parseEnvFile(Buffer.from(content), '.env');

test.each([
  ['A=b # why', 'b'],
  ['A=b#c', 'b#c'],
  ['A= # nothing', ''],
  ['  export  A = b c  ', 'b c'],
  ['A="a # b" # why', 'a # b'],
  [String.raw`A="one\ntwo \"2\" C:\dir"`, 'one\ntwo "2" C:\\dir'],
  [String.raw`A='$HOME\n'`, '$HOME\\n'],
  ['A="one\r\ntwo"', 'one\ntwo'],
  ["A=it's=fine", "it's=fine"],
  ['A=first\nA=last', 'last'],
  ['A=a\x1ab\x1a', 'a\x1ab\x1a'],
  ['A=b\r\n\x1a', 'b'],
  ['A="a\rb"\n', 'a\rb'],
  ['A=\u3000b\u00a0', '\u3000b\u00a0'],
  ['# one\u2028two\nA=b # one\u2028two', 'b'],
])('%j', (content, value) => expect(parse(content)).toEqual({ A: value }));

test.each([
  ['A=1\nsecret-words', 'line 2: this is not NAME=value'],
  ['\nA="secret\nB=2', 'line 2: the quote in A is never closed'],
  ['A="a"secret', 'line 1: there is more after the closing quote'],
])('%j is refused by line, without its value', (content, problem) => {
  expect(() => parse(content)).toThrow(problem);
  expect(() => parse(content)).not.toThrow('secret');
});

test('every character but zero stays in a value', () => {
  const characters = Array.from({ length: 0x3001 }, (_, code) => String.fromCharCode(code)).slice(1);
  const quoted = characters.filter((character) => character !== "'").join('');
  expect(parse(`A='${quoted}'\n`)).toEqual({ A: quoted });
  const bare = characters.filter((each) => !' \t\r\n\'"'.includes(each)).map((each) => `${each}a${each}`);
  expect(Object.values(parse(bare.map((value, at) => `A${at}=${value}\n`).join('')))).toEqual(bare);
});

test.each([Buffer.from('A=b', 'utf16le'), Buffer.from('A=é', 'latin1')])('an encoding is never guessed', (bytes) => {
  expect(() => parse(bytes)).toThrow('.env is not text in UTF-8');
});

test('a file reads the same however it was saved', () => {
  const value = fc.string({ unit: fc.constantFrom(...'ab #=$\'"\\\n\té日😀') });
  const variables = fc.dictionary(fc.stringMatching(/^[A-Z][A-Z0-9_]{0,8}$/), value);
  const encodings = [
    (text: string) => Buffer.from(text),
    (text: string) => Buffer.from(`\uFEFF${text}`),
    (text: string) => Buffer.from(`\uFEFF${text}`, 'utf16le'),
    (text: string) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16(),
  ];
  const habits = fc.tuple(
    fc.constantFrom('\n', '\r\n', '\r'),
    fc.constantFrom('', 'export ', '\t'),
    fc.constantFrom('', ' ', ' # "note'),
  );
  fc.assert(
    fc.property(variables, habits, fc.constantFrom(...encodings), (expected, [newline, before, after], encode) => {
      const rows = Object.entries(expected).map(
        ([name, text]) => `${before}${name}="${text.replace(/["\\]/g, '\\$&')}"${after}`,
      );
      expect(parse(encode(['# settings', '', ...rows].join('\n').replaceAll('\n', newline)))).toEqual({ ...expected });
    }),
  );
});

test('any bytes give variables or a clear error', () => {
  fc.assert(
    fc.property(fc.oneof(fc.uint8Array(), fc.string({ unit: fc.constantFrom(...'A="\'\\\n #') })), (content) => {
      try {
        expect(parse(Buffer.from(content))).toBeTypeOf('object');
      } catch (error) {
        expect(error).toBeInstanceOf(SandpenError);
      }
    }),
  );
});
