import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { commandLine, settled, span, visible } from './text.js';

test('a command line is read by a shell as the words that it was made from', () => {
  const word = fc.oneof(fc.string(), fc.constantFrom('{a,b}', '{1..3}', '{param.x}', '~', '*'));
  fc.assert(
    fc.property(fc.array(word, { minLength: 1 }), (words) => {
      const printed = execFileSync('bash', ['--norc', '-c', commandLine(['printf', '%s\\0', ...words])], {
        encoding: 'utf8',
      });
      expect(printed.split('\0').slice(0, -1)).toEqual(words);
    }),
    { numRuns: 40 },
  );
});

test('a name can neither hide nor reorder its characters', () => {
  expect(visible('a\u202etxt.sh\n日本')).toBe(String.raw`a\u202etxt.sh\u000a日本`);
});

test('output loses its escape sequences, and a progress bar all but its last state', () => {
  expect(settled('\x1b]0;title\x07\x1b[1;31mred\x1b[m\r\n10%\r100%\r\nend')).toBe('red\n100%\nend');
});

test.for([
  [-1, '0.0s'],
  [1.25, '1.3s'],
  [59, '59s'],
  [3600, '1h'],
  [90_061, '1d 1h'],
] as const)('%d seconds are %s', ([seconds, text]) => {
  expect(span(seconds)).toBe(text);
});
