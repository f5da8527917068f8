import { sql } from 'kysely';
import type { Blobs, Bytes } from '../../platform/blobs/blobs.js';
import { verifiedBlobs } from '../../platform/blobs/blobs-verified.js';
import type { Core } from '../../platform/core.js';
import { makeDurable } from '../../platform/database/durability.js';
import type { Database } from '../../platform/database/schema.js';

/** Longer than any upload takes. */
const PENDING_MS = 24 * 3600_000;

/** While a server holds this lock, nothing is swept away. */
export const BACKUP_LOCK = 'backup';

/** A blob is marked pending (in `loose_blobs`) before it is written and when it is released, so that no crash leaks one. */
export type BlobTracker = ReturnType<typeof createBlobTracker>;

export function createBlobTracker({ db, clock }: Core, unverified: Blobs) {
  const blobs = verifiedBlobs(db, unverified);

  async function markPending(on: Database, key: string, expires_at: number): Promise<void> {
    await on
      .insertInto('loose_blobs')
      .values({ key, expires_at })
      .onConflict((conflict) => conflict.column('key').doUpdateSet({ expires_at }))
      .execute();
  }

  function isBackingUp(): Promise<unknown> {
    const lock = db.selectFrom('locks').select('id').where('id', '=', BACKUP_LOCK);
    return lock.where('lease_until', '>', clock.now()).executeTakeFirst();
  }

  async function unmark(on: Database, key: string): Promise<void> {
    await on.deleteFrom('loose_blobs').where('key', '=', key).execute();
  }

  return {
    read: blobs.read,
    isIntact: blobs.isIntact,
    digestOf: blobs.digestOf,
    /** The keys of the blobs that a read found damaged or gone. */
    damaged: (): Promise<{ key: string; sha256: string }[]> =>
      db.selectFrom('blob_hashes').select(['key', 'sha256']).where('damaged', '=', sql.lit(1)).execute(),
    /** The blob is swept away unless `commit` follows. */
    async put(key: string, content: Bytes, lifeMs = PENDING_MS) {
      await markPending(db, key, clock.now() + lifeMs);
      await makeDurable(db);
      return blobs.put(key, content);
    },
    /** Writes over a committed blob. `findOwner` tells whether its row was removed meanwhile. */
    async replace(key: string, content: Bytes, findOwner: () => Promise<unknown>): Promise<void> {
      await blobs.put(key, content);
      if (!(await findOwner())) await markPending(db, key, 0);
    },
    /** Call it in the transaction that records the blob's owner. */
    commit: unmark,
    /** Call it in the transaction that removes the owner. The next sweep frees the space. */
    release: (trx: Database, key: string): Promise<void> => markPending(trx, key, 0),
    async sweep(): Promise<void> {
      const due = await db.selectFrom('loose_blobs').select('key').where('expires_at', '<=', clock.now()).execute();
      if (due.length === 0 || (await isBackingUp())) return;
      // Otherwise a power cut could bring back a row whose bytes are gone.
      await makeDurable(db);
      for (const { key } of due) {
        await blobs.remove(key);
        await unmark(db, key);
      }
    },
  };
}
