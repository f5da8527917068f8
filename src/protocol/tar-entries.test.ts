import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';
import { expect, test } from 'vitest';
import { LIMITS } from '../api/limits.js';
import { tarEntries } from './tar-entries.js';

function tarWith(records: number): Promise<Buffer> {
  const tar = pack();
  const pax = Object.fromEntries(Array.from({ length: records }, (_, at) => [`key${at}`, 'value']));
  tar.entry({ name: 'file', pax } as { name: string }, '');
  tar.finalize();
  return buffer(tar as AsyncIterable<Buffer>);
}

async function countRecords(tar: Buffer): Promise<number[]> {
  const counts: number[] = [];
  for await (const { pax } of tarEntries(Readable.from([tar]))) counts.push(Object.keys(pax).length);
  return counts;
}

test('an entry with too many pax records is refused', async () => {
  // The writer adds a record for the path.
  expect(await countRecords(await tarWith(LIMITS.paxRecords - 1))).toEqual([LIMITS.paxRecords]);
  await expect(countRecords(await tarWith(LIMITS.paxRecords))).rejects.toMatchObject({ code: 'too_large' });
});

test('a global header adds nothing to the entries after it', async () => {
  const global = (await tarWith(5)).subarray(0, 1024);
  const checksum = Number.parseInt(global.toString('latin1', 148, 154), 8) - 'x'.charCodeAt(0) + 'g'.charCodeAt(0);
  global.write(checksum.toString(8).padStart(6, '0'), 148);
  global.write('g', 156);
  expect(await countRecords(Buffer.concat([global, await tarWith(1)]))).toEqual([2]);
});
