import { createHash } from 'node:crypto';
import { hasCode, SandpenError } from '../../contract/errors.js';
import type { Blobs, Bytes } from './blobs.js';
import type { Database } from './schema.js';

/** Blobs whose SHA-256 is recorded as they are written, and checked whenever they are read. */
export interface VerifiedBlobs extends Omit<Blobs, 'put'> {
  put(key: string, content: Bytes): Promise<{ sha256: string; size: number }>;
  /** Reads all of it. False if it is damaged or gone. */
  isIntact(key: string): Promise<boolean>;
  /** Undefined for a blob that 0.1.0 stored, unless it is an object. */
  hashOf(key: string): Promise<string | undefined>;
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
export async function* verified(chunks: Bytes, offset: number, check: (sha256: string) => void): Bytes {
  const hash = createHash('sha256');
  let position = 0;
  let held: Uint8Array | undefined;
  for await (const chunk of chunks) {
    hash.update(chunk);
    const wanted = chunk.subarray(Math.max(0, offset - position));
    position += chunk.length;
    if (wanted.length === 0) continue;
    if (held) yield held;
    held = wanted;
  }
  check(hash.digest('hex'));
  if (held) yield held;
}

const HASH_OF_NOTHING = createHash('sha256').digest('hex');

export function verifiedBlobs(db: Database, blobs: Blobs): VerifiedBlobs {
  async function hashOf(key: string): Promise<string | undefined> {
    const row = await db.selectFrom('blob_hashes').select('sha256').where('key', '=', key).executeTakeFirst();
    const [, kind, id = ''] = key.split('/');
    if (row || kind !== 'objects') return row?.sha256;
    return (await db.selectFrom('objects').select('sha256').where('id', '=', id).executeTakeFirst())?.sha256;
  }

  const upsert = (row: { key: string; sha256: string; damaged: 0 | 1 }, changes: Partial<typeof row>) =>
    db
      .insertInto('blob_hashes')
      .values(row)
      .onConflict((conflict) => conflict.column('key').doUpdateSet(changes))
      .execute();

  async function* read(key: string, offset = 0): Bytes {
    const expected = await hashOf(key);
    try {
      yield* verified(blobs.read(key), offset, (sha256) => {
        // A blob without a hash is an archive, which is never empty unless a power cut emptied it.
        if (expected ? sha256 !== expected : sha256 === HASH_OF_NOTHING) throw bytesAreDamaged(key);
      });
    } catch (error) {
      // The mark tells the next upload of the same bytes what to mend.
      if (expected && isDamage(error)) await upsert({ key, sha256: expected, damaged: 1 }, { damaged: 1 });
      throw error;
    }
  }

  return {
    list: blobs.list,
    read,
    hashOf,

    async put(key, content) {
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
      await upsert({ key, sha256, damaged: 0 }, { sha256, damaged: 0 });
      return { sha256, size };
    },

    async isIntact(key) {
      try {
        for await (const _ of read(key, Infinity));
        return true;
      } catch (error) {
        if (isDamage(error)) return false;
        throw error;
      }
    },

    async remove(key) {
      await blobs.remove(key);
      await db.deleteFrom('blob_hashes').where('key', '=', key).execute();
    },
  };
}
