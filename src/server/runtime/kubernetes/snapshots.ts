import { SandpenError } from '../../../api/errors.js';
import type { Blobs, Bytes } from '../../platform/blobs/blobs.js';
import { verifiedBlobs } from '../../platform/blobs/blobs-verified.js';
import { makeDurable } from '../../platform/database/durability.js';
import type { Database } from '../../platform/database/schema.js';
import type { Layers } from '../driver.js';

/** A snapshot is one tar of a whole volume, in the blob store. */
export interface Tars extends Layers {
  /** The snapshot counts only once all of it is stored. */
  put(id: string, tar: Bytes): Promise<void>;
  read(id: string): Bytes;
}

export function openTars(db: Database, unverified: Blobs): Tars {
  const blobs = verifiedBlobs(db, unverified);
  const keyOf = (id: string) => `server/snapshots/${id}`;
  const rows = () => db.selectFrom('snapshots').select('id');

  return {
    async put(id, tar) {
      // The row comes first, so that no blob is ever left without one.
      await db
        .insertInto('snapshots')
        .values({ id, whole: 0 })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      await makeDurable(db);
      await blobs.put(keyOf(id), tar);
      await db.updateTable('snapshots').set({ whole: 1 }).where('id', '=', id).execute();
      // The row must be durable, since a promotion deletes the volume next.
      await makeDurable(db);
    },
    read: (id) => blobs.read(keyOf(id)),
    add: () => Promise.reject(new SandpenError('unsupported', 'On Kubernetes, the nodes keep the images.')),
    has: async (id) => Boolean(await rows().where('id', '=', id).where('whole', '=', 1).executeTakeFirst()),
    list: async () => (await rows().execute()).map(({ id }) => id),
    async remove(id) {
      await db.updateTable('snapshots').set({ whole: 0 }).where('id', '=', id).execute();
      await makeDurable(db);
      await blobs.remove(keyOf(id));
      await db.deleteFrom('snapshots').where('id', '=', id).execute();
    },
  };
}
