import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';

const EXAMPLES = join(import.meta.dirname, '../examples');
/** Boxes run the system's Python, and a version manager's shim would double the time of each case. */
const ENV = { PATH: `/usr/bin:${process.env.PATH}` };
const PIPELINE = 'cat | python3 csv-to-json/scripts/convert.py /dev/stdin | node query-rows/scripts/query.mjs "$@"';

/** Queries a table whose column `x` holds the cells. Returns the numbers of the rows that come out, or the refusal. */
function query(delimiter: string, cells: string[], flags: string) {
  const input = [`row${delimiter}x`, ...cells.map((cell, row) => `${row}${delimiter}"${cell}"`)].join('\n');
  const args = ['-c', PIPELINE, 'sh', ...flags.split(' ').map((flag) => `--${flag}`)];
  const { status, stdout, stderr } = spawnSync('sh', args, { cwd: EXAMPLES, env: ENV, input, encoding: 'utf8' });
  return status === 0 ? JSON.parse(stdout).map(({ row }) => row) : stderr;
}

test.each([
  [',', ['1,234.50', '8.75'], 'where=x>100', [0]],
  [';', ['450,25', '8,75'], 'where=x>100', [0]],
  [';', ['1.234,50', '8,75', ''], 'where=x=1234.5', [0]],
  [';', ['1.234', '987'], 'sort=x format=comma', [1, 0]],
  [',', ['4.5', '', '4.50', '10', '-2'], 'sort=-x', [3, 0, 2, 4, 1]],
  [',', ['4/25/2024', '4/23/2026'], 'sort=-x', [1, 0]],
  [',', ['25.04.2024', '01.05.2026'], 'where=x>2025', [1]],
  [',', ['01/02/2024', '02/01/2024'], 'sort=x format=dmy', [1, 0]],
  [',', ['2024-01-01T23:00-05:00', '2024-01-02T01:00Z'], 'sort=x', [1, 0]],
  [',', ['4.1', '4.10', '6.06 LTS'], 'where=x=4.10', [1]],
  [',', ['Zeta', '3M', 'Acme'], 'sort=x', [1, 2, 0]],
  [',', ['$9', '$10'], 'sort=x format=text', [1, 0]],
])('with %j between cells, %j and %s give the rows %j', (delimiter, cells, flags, rows) => {
  expect(query(delimiter, cells, flags)).toEqual(rows);
});

test.each([
  [',', ['987', '1,234'], 'where=x>100', '"1,234" in the column "x" can be read in two ways'],
  [';', ['987', '1.234'], 'where=x>100', '"1.234" in the column "x" can be read in two ways'],
  [',', ['01/02/2024', '02/01/2024'], 'sort=x', '"01/02/2024" in the column "x" can be read in two ways'],
  [',', ['$9', '$10'], 'sort=x', '"$9" in the column "x" cannot be compared'],
  [',', ['9', 'n/a', '10'], 'sort=x', '"n/a" in the column "x" cannot be compared'],
  [',', ['9', 'n/a'], 'where=x>100', '"n/a" in the column "x" cannot be compared'],
  [',', ['May 1, 2024', 'April 3, 2026'], 'sort=x', '"May 1, 2024" in the column "x" cannot be compared'],
  [';', ['450,25', '8,75'], 'where=x>1.000', '"1.000" for the column "x" can be read in two ways'],
  [',', ['9', '10'], 'where=x>ten', '"ten" for the column "x" is not written as its cells are'],
])('with %j between cells, %j and %s are refused: %s', (delimiter, cells, flags, reason) => {
  expect(query(delimiter, cells, flags)).toContain(reason);
});

test('numbers and dates as a locale writes them are ordered rightly, or refused', async () => {
  const { readerOf } = await import(join(EXAMPLES, 'query-rows/scripts/order.mjs'));
  const locales = fc.constantFrom('en-US', 'en-GB', 'en-IN', 'de-DE', 'de-CH', 'fr-FR', 'sv-SE', 'ja-JP');
  const amounts = fc.uniqueArray(fc.integer({ min: -999, max: 40_000 }), { minLength: 2, maxLength: 5 });
  fc.assert(
    fc.property(locales, amounts, fc.constantFrom(0, 0.125, 1, 1000), (locale, given, scale) => {
      const cells = given
        .sort((a, b) => a - b)
        .map((n) => (scale ? (n * scale).toLocaleString(locale) : new Date(2000, 0, n).toLocaleDateString(locale)));
      let keys: unknown[];
      try {
        keys = cells.map((cell) => readerOf('x', cells)(cell));
      } catch (error) {
        return void expect(error.message).toContain('in the column "x"');
      }
      for (let at = 1; at < keys.length; at++) expect(keys[at - 1] < keys[at], cells.join(' | ')).toBe(true);
    }),
  );
});
