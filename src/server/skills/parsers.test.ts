import fc from 'fast-check';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { shellQuote } from '../../cli/print.js';
import { SandpenError } from '../../contract/errors.js';
import { fillEntry, splitEntry } from './entry.js';
import { clashOf } from './formats.js';
import { readArchive } from './import/archive.js';
import { declarationOf, readManifest } from './import/manifest.js';
import { declareParameters, resolveParameters } from './parameters.js';
import { faultOf } from './schemas.js';

const PLACES = { skill: '/s', input: '/i', outdir: '/d', output: '/o' };
const CLEAN = '---\nname: café\ndescription: Adds up.\nmetadata:\n  sandpen:\n    entry: sum {input}\n---\nText.\n';
const read = (text: string | Uint8Array) => readManifest(Buffer.from(text), 'SKILL.md', 'folder');
const word = fc.string({ unit: fc.constantFrom(...'ab \'"\\$#{}*;\n\té=') });
async function* once(bytes: string | Uint8Array) {
  yield Buffer.from(bytes);
}

test('an entry splits into the words that were quoted', () => {
  fc.assert(
    fc.property(fc.array(word), (words) => {
      expect(splitEntry(['run', ...words].map(shellQuote).join(' '))).toEqual(['run', ...words]);
    }),
  );
  expect(() => splitEntry('echo "open')).toThrow('cannot be split');
});

test('a value stays one argument, and is never read as a placeholder', () => {
  fc.assert(
    fc.property(fc.oneof(word, fc.constantFrom('{input}', '{param.b}', '$&')), (a) => {
      expect(fillEntry(['{param.a}', '-x={param.a}', '--b={param.b}'], PLACES, { a })).toEqual([a, `-x=${a}`]);
    }),
  );
});

test('a number survives being text, and a name from Object.prototype is no parameter', () => {
  const parameters = declareParameters({ n: { type: 'number' } }, []);
  fc.assert(
    fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }), (n) => {
      expect(resolveParameters('s', parameters, { n: String(n) }).n === n).toBe(true);
    }),
  );
  for (const n of ['', ' ', '0x10', '1,5', 'Infinity'])
    expect(() => resolveParameters('s', parameters, { n })).toThrow('a number');
  expect(() => resolveParameters('s', parameters, { n: 1, toString: 1 })).toThrow('no parameter toString');
  expect(() => declareParameters({ n: { required: false } }, ['x', '--n', '{param.n}'])).toThrow('left with none');
});

test('any description that YAML can hold is read back', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'a:# -"\'\n[é') }), (description) => {
      expect(read(`---\n${stringify({ name: 'a', description })}---\n`).description).toBe(description.trim());
    }),
  );
});

test('any damage to a SKILL.md gives a slug, and a declaration or a message', () => {
  const cut = fc.nat(CLEAN.length);
  fc.assert(
    fc.property(cut, cut, fc.uint8Array({ maxLength: 4 }), (from, to, bytes) => {
      const manifest = read(Buffer.concat([Buffer.from(CLEAN.slice(0, from)), bytes, Buffer.from(CLEAN.slice(to))]));
      expect(manifest.slug).toMatch(/^[a-z0-9][a-z0-9._-]{0,63}$/);
      try {
        declarationOf(manifest);
      } catch (error) {
        expect(error).toBeInstanceOf(SandpenError);
      }
    }),
  );
});

test.each(
  Object.entries({
    CRLF: CLEAN.replaceAll('\n', '\r\n'),
    'a byte-order mark and a blank line': `\ufeff\n${CLEAN}`,
    'UTF-16': Buffer.from(`\ufeff${CLEAN}`, 'utf16le'),
    'Windows-1252': Buffer.from(CLEAN, 'latin1'),
    'no-break spaces': CLEAN.replaceAll(' ', '\u00a0').replace('sum\u00a0', 'sum '),
    'colour codes': CLEAN.replace('description', '\x1b[31mdescription\x1b[0m'),
    tabs: CLEAN.replaceAll('  ', '\t'),
    'trailing spaces': CLEAN.replaceAll('\n', ' \n'),
    'an unquoted colon': CLEAN.replace('metadata', 'usage: when: asked\nmetadata'),
    'a string of YAML': CLEAN.replace('sandpen:', 'sandpen: |'),
  }),
)('a SKILL.md with %s reads as the clean one does', (_, text) => {
  const manifest = read(text);
  expect(manifest).toMatchObject({ slug: 'cafe', description: 'Adds up.' });
  expect(declarationOf(manifest)).toEqual({ entry: 'sum {input}' });
});

test('bytes that are no archive are refused, and never crash the reader', async () => {
  const magic = fc.constantFrom('', '1f8b08', '504b0304', 'fd377a58');
  await fc.assert(
    fc.asyncProperty(magic, fc.uint8Array({ minLength: 30, maxLength: 1500, size: 'max' }), async (start, rest) => {
      const entries = readArchive(once(Buffer.concat([Buffer.from(start, 'hex'), Buffer.from('x'), rest])));
      await expect(entries.next()).rejects.toMatchObject({ code: 'invalid_request' });
    }),
  );
});

test('formats clash only where no value could fit', () => {
  const json = (schema) => ({ media_type: 'application/json', schema });
  const rows = (type: string) => json({ type: 'array', items: { required: ['n'], properties: { n: { type } } } });
  expect(clashOf(rows('integer'), rows('number'))).toBeUndefined();
  expect(clashOf(rows('string'), rows('number'))).toBe('takes number at $[].n, and would get string');
  expect(clashOf(json(null), { media_type: 'text/plain', schema: null })).toBeUndefined();
  expect(clashOf(json(null), { media_type: 'image/*', schema: null })).toContain('image/*');
});

test('JSON Lines are checked line by line, and a pattern that backtracks is stopped', async () => {
  const lines = { media_type: 'application/x-ndjson', schema: { type: 'number' } };
  expect(await faultOf(lines, 9, once('1\n\n"a"\n'))).toContain('line 3');
  const slow = { media_type: 'application/json', schema: { pattern: '^(a+)+$' } };
  expect(await faultOf(slow, 99, once(`"${'a'.repeat(60)}!"`))).toContain('took over');
});
