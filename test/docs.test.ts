import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { referencePages } from '../scripts/reference.js';
import { GiB, KiB, LIMITS, MiB } from '../src/api/limits.js';
import { fallbackOf, SETTING_NAMES, variableOf } from '../src/api/settings.js';
import { parseDuration, parseSize } from '../src/api/units.js';

const read = (path: string) => readFileSync(path, 'utf8');
const under = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((path) => `${folder}/${path}`);
const pages = [...readdirSync('.'), ...under('docs')].filter((path) => path.endsWith('.md'));
const proseOf = (page: string) => read(page).replace(/^```.*?^```$/gms, '');
const sources = () =>
  ['sandpen', ...under('src').filter((path) => /(?<!\.test)\.tsx?$/.test(path))].map(read).join('\n');

/** The anchors that GitHub gives to a page's headings. A repeated one gets a number. */
function anchorsOf(page: string) {
  const slugs = [...proseOf(page).matchAll(/^#+ (.+)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((other) => other === slug).length;
    return earlier ? `${slug}-${earlier}` : slug;
  });
}

function linksOf(page: string) {
  return [...proseOf(page).matchAll(/\]\(([^):#]*)(?:#([^)]+))?\)/g)].map(([, path, anchor]) => ({
    page,
    path: path ? join(dirname(page), path) : page,
    anchor,
  }));
}

test('the reference is up to date; if not, run `npm run docs`', async () => {
  for (const [path, text] of Object.entries(await referencePages())) expect(read(path)).toBe(text);
});

test('every link leads to a file, and to a heading if it names one', () => {
  const links = pages.flatMap(linksOf);
  const anchors = new Map(pages.map((page) => [page, anchorsOf(page)]));
  expect(links.filter(({ anchor }) => anchor).length).toBeGreaterThan(50);
  const broken = links.filter(({ path, anchor }) =>
    anchor ? !anchors.get(path)?.includes(anchor) : !existsSync(path),
  );
  expect(broken).toEqual([]);
});

test('the index lists every page', () => {
  const listed = ['docs/README.md', ...linksOf('docs/README.md').map(({ path }) => path)];
  expect(pages.filter((page) => page.startsWith('docs/') && !listed.includes(page))).toEqual([]);
});

test('every page that the source cites exists', () => {
  const cited = sources().match(/\bdocs\/[\w/-]+\.md/g);
  expect(cited.filter((path) => !existsSync(path))).toEqual([]);
});

test('every promise names a test that exists', () => {
  const cited = [...read('docs/operate/security.md').matchAll(/\]\(\.\.\/\.\.\/(\S+\.test\.ts)\): (.+?)(?=; \[| \|)/g)];
  expect(cited.length).toBeGreaterThan(10);
  expect(cited.filter(([, path, title]) => !read(path).includes(title)).map(([whole]) => whole)).toEqual([]);
});

test('every message on the troubleshooting page is in the source', () => {
  const messages = [...read('docs/reference/troubleshooting.md').matchAll(/^\| `(.+?)` \|/gm)].map(([, text]) => text);
  const source = sources();
  // A … stands for one value of a template string, or for two with a colon between them.
  const patternOf = (message: string) =>
    new RegExp(message.replace(/[.*+?()[\]{}|^$\\]/g, '\\$&').replaceAll('…', '\\$\\{[^\\n]{1,40}\\}'));
  expect(messages.length).toBeGreaterThan(20);
  expect(messages.filter((message) => !patternOf(message).test(source))).toEqual([]);
});

const UNITS = { KiB, MiB, GiB, seconds: 1, minutes: 60, hours: 3600, days: 86_400 };
const AMOUNT = `(\\d[\\d,]*)(?: (${Object.keys(UNITS).join('|')}))?`;
const numberOf = (digits: string, unit?: string) => Number(digits.replaceAll(',', '')) * (UNITS[unit] ?? 1);

test('the page of limits has each of LIMITS, with its value', () => {
  const marked = read('docs/reference/limits.md').matchAll(new RegExp(`${AMOUNT}<!--(\\w+)-->`, 'g'));
  const listed = Object.fromEntries([...marked].map(([, digits, unit, name]) => [name, numberOf(digits, unit)]));
  // The clients split their requests to fit this one, so no user meets it.
  const { pathsAtOnce } = LIMITS;
  expect({ ...listed, pathsAtOnce }).toEqual(LIMITS);
});

test("the page of limits has the settings' defaults", () => {
  const stated = [...read('docs/reference/limits.md').matchAll(new RegExp(`\`--([\\w-]+)\`(?:, | \\()${AMOUNT}`, 'g'))];
  expect(stated.length).toBeGreaterThan(5);
  for (const [, name, digits, unit] of stated) {
    const parse = unit?.endsWith('s') ? parseDuration : parseSize;
    expect(numberOf(digits, unit), name).toBe(parse(fallbackOf(name as never)));
  }
});

test('the page of settings has every setting, and no page names a variable that does not exist', () => {
  const page = read('docs/reference/settings.md');
  expect(SETTING_NAMES.filter((name) => !name.startsWith('kubernetes-') && !page.includes(`\`${name}\``))).toEqual([]);

  const known = `${sources()} ${SETTING_NAMES.map(variableOf).join(' ')}`;
  const named = pages
    .filter((path) => /^docs\/(start|operate)\//.test(path))
    .flatMap((path) => read(path).match(/\bSANDPEN_\w+/g) ?? []);
  expect(named.filter((variable) => !known.includes(variable))).toEqual([]);
});
