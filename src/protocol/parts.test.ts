import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { MiB } from '../api/limits.js';
import { packParts, unpackParts } from './parts.js';

const SIZES = [0, 1, 4 * MiB - 1, 4 * MiB, 8 * MiB + 1];
const packed = () =>
  packParts(async (add) => {
    for (const size of SIZES) await add(`a/${size}.1`, Readable.from([Buffer.alloc(size, `${size}`)]));
  });

test('parts of any size come back whole, and can be skipped', async () => {
  const [whole, names] = [[], []];
  for await (const { content } of unpackParts(packed())) whole.push(await buffer(content));
  for await (const { name } of unpackParts(packed())) names.push(name);
  expect(SIZES.map((size, at) => whole[at].equals(Buffer.alloc(size, `${size}`)))).toEqual(SIZES.map(() => true));
  expect(names).toEqual(SIZES.map((size) => `a/${size}.1`));
});

test('a tar that ends between two pieces is refused', async () => {
  const tar = await buffer(packParts((add) => add('a', 'x'.repeat(5 * MiB))));
  const { value } = await unpackParts(Readable.from([tar.subarray(0, 512 + 4 * MiB)])).next();
  await expect(buffer(value.content)).rejects.toThrow(/missing|cut short/);
});

test("the writer's failure reaches the reader, and a reader that leaves stops the writer", async () => {
  await expect(buffer(packParts(() => Promise.reject(new Error('no room'))))).rejects.toThrow('no room');
  let stopped = false;
  async function* endless() {
    try {
      for (;;) yield Buffer.alloc(MiB);
    } finally {
      stopped = true;
    }
  }
  for await (const _ of packParts((add) => add('a', endless()))) break;
  expect(stopped).toBe(true);
});
