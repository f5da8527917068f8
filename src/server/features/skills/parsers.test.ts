import fc from 'fast-check';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { SandpenError } from '../../../api/errors.js';
import { shellQuote } from '../../../api/shell-words.js';
import { findFault } from './check/fault.js';
import { faultOf } from './check/index.js';
import { declareParameters, fillEntry, resolveParameters, splitEntry, warningsAbout } from './entry.js';
import { clashOf } from './formats.js';
import { planInstall } from './import/define.js';
import { readArchive, tidyPath } from './import/files.js';
import { declarationOf, readManifest } from './import/manifest.js';
import { missingPackage } from './missing-package.js';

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

test('a SKILL.md that is not Unicode is refused with the cure, and a long one is cut between characters', () => {
  expect(() => declarationOf(read(Buffer.from(CLEAN, 'latin1')))).toThrow(/not text in UTF-8.*Save it as UTF-8/);
  expect(declarationOf(read(`${CLEAN}${'€'.repeat(100_000)}`))).toEqual({ entry: 'sum {input}' });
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

test('JSON Lines are checked line by line, and bytes that are not Unicode are refused', async () => {
  const content = { bytes: Buffer.from('1\n\n"a"\n'), inLines: true, side: 'output' } as const;
  expect(await findFault({ schema: { type: 'number' }, content })).toContain('line 3');
  const json = { media_type: 'application/json', schema: null };
  expect(await faultOf('output', json, 3, once(Buffer.from('"é"', 'latin1')))).toContain('not valid UTF-8');
  expect(await faultOf('input', json, 3, once(Buffer.from('"é"', 'latin1')))).toContain('Save it as UTF-8');
});

test('text that would make a pattern backtrack is read like any other', () => {
  const plan = (text: string, warnings: string[] = []) =>
    planInstall(new Map([['requirements.txt', { content: Buffer.from(text), executable: false }]]), warnings);
  expect(plan('\n'.repeat(1e6))).toEqual([]);
  expect(plan('# a\n\n  six\n')).toHaveLength(1);
  const warnings: string[] = [];
  expect([plan('a'.repeat(5e6), warnings), warnings]).toEqual([[], [expect.stringContaining('over 4M')]]);
  const parameters = declareParameters({ n: { type: 'number' } }, []);
  expect(() => resolveParameters('s', parameters, { n: `${'1'.repeat(1e6)}x` })).toThrow('a number');
  expect(read(`${CLEAN}\x1b${';#'.repeat(5e5)}`).slug).toBe('cafe');
});

test('a path has a greatest depth, and frontmatter a greatest size', () => {
  expect(tidyPath('a/'.repeat(64))).toHaveLength(127);
  expect(() => tidyPath('a/'.repeat(65))).toThrow('over 64 levels');
  const large = read(CLEAN.replace('metadata', `${'# padding\n'.repeat(2000)}metadata`));
  expect(large.slug).toBe('cafe');
  expect(() => declarationOf(large)).toThrow('over 16K');
});

test('a value that would become code is warned of, with the form that is safe', () => {
  const safe = [expect.stringContaining(`sh -c '… "$1"' sh {param.x}`)];
  for (const entry of ['sh -c "echo {param.x}"', 'bash -lc "cat {input}"', 'node -e "f({param.x})"', 'a | b'])
    expect(warningsAbout(splitEntry(entry))).toEqual(safe);
  expect(warningsAbout(splitEntry(`sh -c 'echo "$1" > {output}' sh {param.x}`))).toEqual([]);
});

test('an entry cannot lose its program, and one that is no string is named', () => {
  expect(() => declareParameters({ p: { required: false } }, ['{param.p}', '{input}'])).toThrow('no program');
  const manifest = read('---\nname: a\nmetadata:\n  entry: [python3, x.py]\n---\n');
  expect(declarationOf(manifest)).toEqual({});
  expect(manifest.warnings.at(-1)).toContain('metadata.entry is ignored, because it is not a string');
});

test.each([
  ["ModuleNotFoundError: No module named 'requests'", '--pip requests'],
  ["ModuleNotFoundError: No module named 'yaml'", '--pip PyYAML'],
  ['/usr/bin/python3: No module named black\n', '--pip black'],
  ['Error: this needs pypdf. Run: pip3 install -U pypdf.', '--pip pypdf'],
  ["Error: Cannot find module 'lodash/fp'", '--npm lodash'],
  ["Cannot find package '@scope/kit' imported from /a/main.mjs", '--npm @scope/kit'],
  ["ModuleNotFoundError: No module named 'requests.absent'", undefined],
  ["Error: Cannot find module './helper'", undefined],
  ["Error: Cannot find module '/a/main.js'", undefined],
  ["Error: Cannot find module 'node:absent'", undefined],
  ['Run pip install -r requirements.txt first', undefined],
  ['Run npm install in the folder.', undefined],
])('%j suggests %s', (said, flags) => expect(missingPackage(said, {}).split('again with ')[1]).toBe(flags));

test('a hint repeats the packages that were given, and never suggests one of those', () => {
  const given = { pip: ['six>=1', 'PyYAML'], npm: ['kit'] };
  expect(missingPackage("No module named 'rich'", given)).toMatch(/--pip 'six>=1' --pip PyYAML --pip rich --npm kit$/);
  expect(missingPackage("No module named 'yaml'", given)).toBe('');
});

test.for([
  ['pyproject.toml', (count: number) => `[project]\ndependencies = [${'"a",'.repeat(count)}]`],
  ['package.json', (count: number) => JSON.stringify({ dependencies: { a: '1' }, files: Array(count).fill('a') })],
] as const)('a %s of too many values is not parsed, and the import says so', ([name, textOf]) => {
  const warnings: string[] = [];
  const plan = (count: number) =>
    planInstall(new Map([[name, { content: Buffer.from(textOf(count)), executable: false }]]), warnings);
  expect(plan(49_997)).toHaveLength(1);
  expect([plan(49_998), warnings]).toEqual([[], [expect.stringContaining('over 50000 of the marks')]]);
});
