import { expect, test } from 'vitest';
import { Manifest, parseDocument } from './formats.js';

const parse = (fields: object) =>
  parseDocument(Manifest, Buffer.from(JSON.stringify({ schemaVersion: 2, ...fields })), 'The manifest');

test('a document with too many values or levels is refused', () => {
  expect(parse({ other: Array(99_999).fill(0) })).toEqual({ schemaVersion: 2 });
  expect(() => parse({ other: Array(100_000).fill(0) })).toThrow('holds over 100000 values');
  expect(() => parse({ other: JSON.parse(`${'['.repeat(32)}${']'.repeat(32)}`) })).toThrow('deeper than 32 levels');
});

test('an index lists up to 10,000 manifests', () => {
  const indexOf = (count: number) => ({
    manifests: Array(count).fill({ digest: `sha256:${'0'.repeat(64)}`, size: 1 }),
  });
  expect(parse(indexOf(10_000)).manifests).toHaveLength(10_000);
  expect(() => parse(indexOf(10_001))).toThrow('invalid manifests');
});
