import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseStep } from './sandbox.js';

test('a step gives back any values whose commas were escaped', () => {
  const value = fc.string({ unit: fc.constantFrom(...'a,=:\\ \né') }).filter((text) => !text.endsWith('\\'));
  fc.assert(
    fc.property(fc.dictionary(fc.stringMatching(/^[a-z]{1,4}$/), value, { noNullPrototype: true }), (params) => {
      const pairs = Object.entries(params).map(([name, text]) => `${name}=${text.replaceAll(',', '\\,')}`);
      expect(parseStep(`slug@1a2b:${pairs.join(',')}`)).toEqual({ skill: 'slug@1a2b', params });
    }),
  );
});

test('a bare comma, or a name given twice, is refused', () => {
  expect(() => parseStep('slug:columns=a,b')).toThrow('"b" is not NAME=VALUE');
  expect(() => parseStep('slug:a=1,a=2')).toThrow('twice');
});
