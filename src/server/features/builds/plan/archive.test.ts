import { afterEach, expect, test, vi } from 'vitest';
import { encodeHeader } from '../../../../protocol/tar.js';
import { sha256 } from '../../../platform/util/ids.js';
import { Archive } from './archive.js';

const archiveOf = (names: string[]) =>
  new Archive(async function* () {
    for (const name of names) yield encodeHeader({ name, type: 'file', mode: 0o644, mtime: 0, size: 0, linkname: '' });
    yield Buffer.alloc(1024);
  });

afterEach(() => void vi.restoreAllMocks());

test("a large folder's names come in order, and its digest is the one that cached steps were keyed by", async () => {
  const names = Array.from({ length: 9000 }, (_, at) => `f${(at * 7919) % 9001}`);
  const archive = archiveOf(names);
  const files = await archive.find('*');
  expect(files.map(({ name }) => name)).toEqual(names.toSorted());
  const [top] = await archive.find('.');
  expect(top.digest).toBe(sha256(JSON.stringify(['', files.map(({ name, digest }) => [name, digest])])));
});

test.for(['.', '*/none*'])('other work gets a turn while %s is looked up', async (pattern) => {
  const archive = archiveOf(['d/a', 'd/b']);
  await archive.find('none');
  let now = Date.now();
  vi.spyOn(Date, 'now').mockImplementation(() => (now += 10));
  const other = vi.fn();
  setImmediate(other);
  await archive.find(pattern);
  expect(other).toHaveBeenCalled();
});
