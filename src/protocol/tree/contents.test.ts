import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { LIMITS } from '../../api/limits.js';
import { encodeHeader, TarReader } from '../tar.js';
import { readPlan } from './contents.js';

function tarOf(name: string, size: number, content = '') {
  const header = encodeHeader({ name, size, type: 'file', mode: 0o644, mtime: 0, linkname: '' });
  return new TarReader(Readable.from([header, Buffer.from(content)]));
}

test('a tar must start with its plan', async () => {
  expect(await readPlan(tarOf('plan.json', 2, '{}'))).toEqual(Buffer.from('{}'));
  await expect(readPlan(tarOf('other', 2, '{}'))).rejects.toMatchObject({ code: 'invalid_request' });
});

// An apply takes this code for a refusal, and finishes. With any other, it would block its folder until an undo.
test('a plan over the limit is too large, and is not read', async () => {
  await expect(readPlan(tarOf('plan.json', LIMITS.planBytes + 1))).rejects.toMatchObject({ code: 'too_large' });
});
