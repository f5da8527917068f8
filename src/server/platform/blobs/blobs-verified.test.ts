import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { verified } from './blobs-verified.js';

const chunkLists = fc.array(fc.uint8Array());

/** Reads `chunks`, where `stored` was written. */
async function read(stored: Buffer, chunks: Uint8Array[], offset: number) {
  const digest = { sha256: createHash('sha256').update(stored).digest('hex'), size: stored.length };
  const got: Uint8Array[] = [];
  try {
    for await (const chunk of verified('key', Readable.from(chunks), offset, digest)) got.push(chunk);
  } catch (error) {
    return { bytes: Buffer.concat(got), error };
  }
  return { bytes: Buffer.concat(got) };
}

test('an intact blob is read from any offset', () =>
  fc.assert(
    fc.asyncProperty(chunkLists, fc.nat(60), async (chunks, offset) => {
      const whole = Buffer.concat(chunks);
      expect(await read(whole, chunks, offset)).toEqual({ bytes: whole.subarray(offset) });
    }),
  ));

test('a blob with other bytes fails before a reader has as many as it expects', () =>
  fc.assert(
    fc.asyncProperty(fc.uint8Array({ size: 'medium' }), chunkLists, fc.nat(20), async (stored, chunks, offset) => {
      fc.pre(!Buffer.concat(chunks).equals(stored));
      const { bytes, error } = await read(Buffer.from(stored), chunks, offset);
      expect(error).toMatchObject({ code: 'file_error' });
      expect(bytes.length).toBeLessThan(Math.max(1, stored.length - offset));
    }),
  ));
