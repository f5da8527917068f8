import { BlockList } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SandpenError } from './errors.js';
import { allows, isWithin, mayReceive, normalizeRule } from './hosts.js';

test.each([
  [' API.Example.com. ', 'api.example.com'],
  ['*.Example.com:0443', '*.example.com:443'],
  ['bücher.example', 'xn--bcher-kva.example'],
  ['0x7f.1:22', '127.0.0.1:22'],
  ['[0:0::1]:22', '[::1]:22'],
  ['*:22', '*:22'],
])('%j is the rule %s', (text, rule) => expect(normalizeRule(text)).toBe(rule));

test.each([
  ['example.com', 'example.com', 443, true],
  ['example.com', 'example.com', 22, false],
  ['example.com', 'a.example.com', 443, false],
  ['example.com:22', 'example.com', 443, false],
  ['*.example.com', 'a.b.example.com', 80, true],
  ['*.example.com', 'example.com', 80, false],
  ['*.example.com', 'badexample.com', 80, false],
  ['*.example.com', 'a.example.com.example.org', 80, false],
  ['*', 'example.org', 443, true],
  ['*', 'example.org', 25, false],
])('%s, asked for %s:%i, says %s', (rule, host, port, expected) =>
  expect(allows([rule], { host, port })).toBe(expected),
);

test("a secret's host with a port receives it on that port alone", () => {
  const to = { host: 'example.com', port: 8443 };
  expect(['example.com', 'example.com:8443', 'example.com:443'].map((rule) => mayReceive([rule], to))).toEqual([
    true,
    true,
    false,
  ]);
});

test('any text is refused, or becomes a rule that is its own normal form', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'aB1.*:[]-/@ é。x0') }), (text) => {
      let rule: string;
      try {
        rule = normalizeRule(text);
      } catch (error) {
        return void expect(error).toBeInstanceOf(SandpenError);
      }
      expect([normalizeRule(rule), /^[*a-z0-9._:[\]-]+(\/[!-~]*)?$/.test(rule)]).toEqual([rule, true]);
    }),
    { numRuns: 3000 },
  );
});

test('a rule within bounds allows nothing that they do not', () => {
  const name = fc.array(fc.constantFrom('a', 'b'), { minLength: 1, maxLength: 3 }).map((labels) => labels.join('.'));
  const rule = fc
    .tuple(fc.constantFrom('', '*.'), name, fc.constantFrom('', ':22', ':443'))
    .map((parts) => parts.join(''));
  fc.assert(
    fc.property(fc.array(rule), rule, name, fc.constantFrom(22, 80, 443), (bounds, asked, host, port) => {
      if (isWithin(bounds, asked) && allows([asked], { host, port })) expect(allows(bounds, { host, port })).toBe(true);
      expect(isWithin([...bounds, asked], asked)).toBe(true);
    }),
    { numRuns: 3000 },
  );
});

test('a range opens the addresses in it, and no name', () => {
  fc.assert(
    fc.property(fc.ipV4(), fc.ipV4(), fc.nat(32), (base, other, bits) => {
      const oracle = new BlockList();
      const rule = normalizeRule(`${base}/${bits}`);
      oracle.addSubnet(base, bits);
      for (const host of [base, other, base.replace(/\d+$/, '77')])
        expect(allows([rule], { host, port: 80 })).toBe(oracle.check(host));
      expect(allows([rule], { host: `${base}.example.com`, port: 80 })).toBe(false);
      expect([isWithin([rule], `${base}/32`), isWithin([`${base}/32`], rule)]).toEqual([true, bits === 32]);
    }),
    { seed: 1 },
  );
  for (const text of ['192.0.2.0/33', '192.0.2/24', '192.0.2.256/24', '010.0.0.0/8', '*.192.0.2.0/24'])
    expect(() => normalizeRule(text)).toThrow('is not a host');
});

test('a host that is written far longer than any name is refused, whatever it would shrink to', () => {
  // A URL's host drops soft hyphens.
  expect(normalizeRule(`a${'\u00ad'.repeat(500)}.example`)).toBe('a.example');
  expect(() => normalizeRule(`a${'\u00ad'.repeat(1024)}.example`)).toThrow('is not a host');
});
