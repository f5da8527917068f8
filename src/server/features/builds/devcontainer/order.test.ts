import fc from 'fast-check';
import { expect, test } from 'vitest';
import { idOf, inInstallOrder } from './order.js';

const refsOf = (...args: Parameters<typeof inInstallOrder>) => inInstallOrder(...args).map(({ ref }) => ref);

test('features go by name, but for those that are preferred, and a cycle is refused', () => {
  const features = ['r/c:1', 'r/a:1', 'r/b:1'].map((ref) => ({ ref, after: [] }));
  expect(refsOf(features)).toEqual(['r/a:1', 'r/b:1', 'r/c:1']);
  expect(refsOf(features, ['r/c', 'R/b'])).toEqual(['r/c:1', 'r/b:1', 'r/a:1']);
  const cycle = [
    { ref: 'r/a', after: ['r/b:2'] },
    { ref: 'r/b', after: ['r/a'] },
  ];
  expect(() => refsOf(cycle)).toThrow('wait for each other');
});

test('whatever is preferred, each feature comes once, and after those that it waits for', () => {
  const names = ['a', 'b', 'c', 'd', 'e'].map((name) => `localhost:5000/${name}`);
  const some = fc.shuffledSubarray(names);
  fc.assert(
    fc.property(some, fc.array(some, { minLength: 5 }), some, (refs, waits, preferred) => {
      const features = refs.map((ref, at) => ({ ref, after: waits[at].filter((other) => refs.indexOf(other) < at) }));
      const order = refsOf(features, preferred);
      expect(order.toSorted()).toEqual(refs.toSorted());
      for (const { ref, after } of features)
        for (const other of after) expect(order.indexOf(other)).toBeLessThan(order.indexOf(ref));
    }),
  );
});

test.for([
  ['Host:5000/a/B:1', 'host:5000/a/b'],
  ['host/a:1@sha256:00', 'host/a'],
  ['a:1', 'a'],
  ['./a:b//', './a:b'],
])('the id of %s is %s', ([ref, id]) => {
  expect(idOf(ref)).toBe(id);
});
