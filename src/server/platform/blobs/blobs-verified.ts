import { createHash } from 'node:crypto';
import { hasCode, SandpenError } from '../../../api/errors.js';
import type { Database, Tables } from '../database/schema.js';
import type { Blobs, Bytes } from './blobs.js';

interface Digest {
  sha256: string;
  size: number;
}

export function bytesAreDamaged(key: string): SandpenError {
  const message = `The stored bytes of ${key} are damaged: they do not match their hash.`;
  return new SandpenError('file_error', message, "Store or import it again, and check the server's disk or bucket.");
}

function isDamage(error: unknown): boolean {
  return hasCode(error, 'file_error', 'not_found');
}

/**
 * The hash covers the whole blob, so the bytes before `offset` are read too. The last chunk is held back until the hash
 * is known: no reader can have all of a damaged blob, even one that stops as soon as it has what it expects.
 */
export async function* verified(key: string, chunks: Bytes, offset: number, expected: Digest | undefined): Bytes {
  const hash = createHash('sha256');
  let position = 0;
  let held: Uint8Array | undefined;
  for await (const chunk of chunks) {
    hash.update(chunk);
    const wanted = chunk.subarray(Math.max(0, offset - position));
    position += chunk.length;
    if (expected && position > expected.size) throw bytesAreDamaged(key);
    if (wanted.length === 0) continue;
    if (held) yield held;
    held = wanted;
  }
  // A blob without a hash is an archive, which is never empty unless a power cut emptied it.
  if (expected ? hash.digest('hex') !== expected.sha256 : position === 0) throw bytesAreDamaged(key);
  if (held) yield held;
}

/** Blobs whose SHA-256 is recorded as they are written, and checked whenever they are read. */
export function verifiedBlobs(db: Database, blobs: Blobs) {
  /** Undefined for a blob that 0.1.0 stored, unless it is an object. */
  async function digestOf(key: string): Promise<Digest | undefined> {
    const row = await db.selectFrom('blob_hashes').select(['sha256', 'size']).where('key', '=', key).executeTakeFirst();
    const [, kind, id = ''] = key.split('/');
    if (row || kind !== 'objects') return row;
    return db.selectFrom('objects').select(['sha256', 'size']).where('id', '=', id).executeTakeFirst();
  }

  const upsert = (row: Tables['blob_hashes'], changes: Partial<typeof row> = row) =>
    db
      .insertInto('blob_hashes')
      .values(row)
      .onConflict((conflict) => conflict.column('key').doUpdateSet(changes))
      .execute();

  async function* read(key: string, offset = 0): Bytes {
    const expected = await digestOf(key);
    try {
      yield* verified(key, blobs.read(key), offset, expected);
    } catch (error) {
      // The mark tells the next upload of the same bytes what to mend.
      if (expected && isDamage(error)) await upsert({ key, ...expected, damaged: 1 }, { damaged: 1 });
      throw error;
    }
  }

  return {
    list: blobs.list,
    read,
    digestOf,

    async put(key: string, content: Bytes): Promise<Digest> {
      const hash = createHash('sha256');
      let size = 0;
      async function* measured(): Bytes {
        for await (const chunk of content) {
          hash.update(chunk);
          size += chunk.length;
          yield chunk;
        }
      }
      await blobs.put(key, measured());
      const sha256 = hash.digest('hex');
      await upsert({ key, sha256, size, damaged: 0 });
      return { sha256, size };
    },

    /** Reads all of it. False if it is damaged or gone. */
    async isIntact(key: string): Promise<boolean> {
      try {
        for await (const _ of read(key, Infinity));
        return true;
      } catch (error) {
        if (isDamage(error)) return false;
        throw error;
      }
    },

    async remove(key: string): Promise<void> {
      await blobs.remove(key);
      await db.deleteFrom('blob_hashes').where('key', '=', key).execute();
    },
  };
}
