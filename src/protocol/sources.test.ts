import fc from 'fast-check';
import { expect, test } from 'vitest';
import { findSources, matchedLengths, matcherFor, resolveIn, type TreeView } from './sources.js';

/** A value is a link's target, or nothing for a file or folder. */
function treeOf(entries: Record<string, string | undefined>): TreeView {
  const paths = Object.keys(entries);
  return {
    linkAt: (path) => (paths.includes(path) ? entries[path] : null),
    list: (folder) =>
      paths.flatMap((path) => (path.replace(/\/[^/]*$/, '') === folder ? path.slice(folder.length + 1) : [])),
  };
}

test.for([
  ['*.txt', 'a.txt', true],
  ['*', '.hidden', true],
  ['a?c', 'aéc', true],
  ['[^a-c]x', 'bx', false],
  ['[\\]]', ']', true],
  ['\\*', 'a', false],
  ['a.c', 'abc', false],
  ['[', '[', true],
] as const)('%s on %s is %s', ([pattern, name, matches]) => {
  expect(matcherFor(pattern)(name)).toBe(matches);
});

test('wildcards match as a RegExp would, and in time where one would not', () => {
  const textOf = (units: string) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });
  fc.assert(
    fc.property(textOf('ab*?'), textOf('ab'), (pattern, name) => {
      const oracle = new RegExp(`^${pattern.replaceAll('?', '.').replaceAll('*', '.*')}$`);
      expect(matcherFor(pattern)(name)).toBe(oracle.test(name));
    }),
    { numRuns: 2000 },
  );
  expect(matcherFor(`${'*a'.repeat(50)}b`)('a'.repeat(255))).toBe(false);
});

test('a source keeps the name that it was given, and its links stay in the tree', () => {
  const tree = treeOf({
    '/d': undefined,
    '/d/f': undefined,
    '/abs': '/d',
    '/up': '../../d/f',
    '/dead': 'none',
    '/loop': 'loop',
  });
  expect(findSources(tree, 'abs/*')).toEqual([{ name: 'f', path: '/d/f' }]);
  expect(findSources(tree, '../up')).toEqual([{ name: 'up', path: '/d/f' }]);
  expect(findSources(tree, './')).toEqual([{ name: '', path: '' }]);
  expect(findSources(tree, 'dead')).toEqual([]);
  expect(() => findSources(tree, 'loop')).toThrow('loop of links');
});

test('whatever the links, a resolved path is below the top and has none in it', () => {
  const path = fc.array(fc.constantFrom('a', 'b', '..', '.', ''), { maxLength: 5 }).map((parts) => parts.join('/'));
  const links = fc.dictionary(fc.constantFrom('/a', '/b', '/a/b', '/b/a'), path);
  fc.assert(
    fc.property(links, path, (entries, asked) => {
      let resolved: string;
      try {
        resolved = resolveIn(treeOf(entries), asked);
      } catch (error) {
        return void expect(`${error}`).toContain('loop of links');
      }
      expect(resolved).toMatch(/^(\/[ab])*$/);
      expect(Object.keys(entries).filter((link) => `${resolved}/`.startsWith(`${link}/`))).toEqual([]);
    }),
  );
});

test('the lengths that a pattern matches at an end of a text are those of the pieces that it matches whole', () => {
  const patterns = fc.string({ unit: fc.constantFrom('a', 'b', '*', '?', '[^a]', '😀'), maxLength: 5 });
  fc.assert(
    fc.property(patterns, fc.array(fc.constantFrom('a', 'b', '😀'), { maxLength: 6 }), (pattern, text) => {
      const matches = (piece: string[]) => matcherFor(pattern)(piece.join(''));
      const lengths = [...text.keys(), text.length];
      expect(matchedLengths(pattern, text, 'start')).toEqual(lengths.filter((each) => matches(text.slice(0, each))));
      expect(matchedLengths(pattern, text, 'end')).toEqual(
        lengths.filter((each) => matches(text.slice(text.length - each))),
      );
    }),
    { numRuns: 1000 },
  );
});

test('a pattern is refused if it is longer than a path, or if links multiply the names to try', () => {
  const names = Array.from({ length: 1001 }, (_, at) => `link${at}`);
  const tree: TreeView = { linkAt: () => '.', list: () => names };
  expect(findSources(tree, '*')).toHaveLength(1001);
  expect(() => findSources(tree, '*/none*')).toThrow('over 1000000 names');
  expect(() => findSources(tree, '['.repeat(4096))).toThrow('over 4095 characters');
});
