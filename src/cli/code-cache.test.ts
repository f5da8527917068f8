import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { BUNDLE_FILE, CACHE_FILE, cachePrefix, compileBundle } from './code-cache.js';

test('a cache of other source is ignored, though V8 would take it', () => {
  const [old, edited] = [Buffer.from('return 1'), Buffer.from('return 2')];
  const script = compileBundle('old', old);
  script.runInThisContext()();
  const cache = Buffer.concat([cachePrefix(old), script.createCachedData()]);
  expect(compileBundle('same', old, cache).cachedDataRejected).toBe(false);
  expect(compileBundle('edited', edited, cache).runInThisContext()()).toBe(2);
});

test("a Node with no flags accepts the build's cache", () => {
  const source = readFileSync(`dist/${BUNDLE_FILE}`);
  const input = readFileSync(`dist/${CACHE_FILE}`).subarray(cachePrefix(source).length);
  const check = `const { readFileSync } = require('node:fs');
    const code = '(function (require, __filename) {' + readFileSync('dist/${BUNDLE_FILE}') + '\\n})';
    new vm.Script(code, { cachedData: readFileSync(0) }).cachedDataRejected`;
  expect(execFileSync(process.execPath, ['--print', check], { input, env: {} }).toString()).toBe('false\n');
});
