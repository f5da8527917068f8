import { SandpenError } from '../../../api/errors.js';
import type { StoredObject } from '../../../api/storage.js';
import type { Blobs, Bytes } from '../../platform/blobs/blobs.js';
import type { Actor } from '../../platform/calls.js';
import { timeOf } from '../../platform/core.js';
import type { Database } from '../../platform/database/schema.js';
import type { ObjectRow } from '../../platform/database/skill-tables.js';
import type { Platform } from '../../platform/index.js';
import { createBlobTracker } from './blob-tracker.js';

export type Storage = ReturnType<typeof createStorage>;

/** A key needs no quoting in a shell, and keeps the end of the name, with its extension. */
export function keyOf({ org_id, id, name }: ObjectRow): string {
  return `${org_id}/${id}/${name.replace(/[^\w.-]+/g, '_').slice(-100)}`;
}

export function presentObject(object: ObjectRow): StoredObject {
  const { id, name, size, sha256, created_at } = object;
  return { id, key: keyOf(object), name, size, sha256, created_at: timeOf(created_at) };
}

function blobOf({ org_id, id }: Pick<ObjectRow, 'org_id' | 'id'>): string {
  return `${org_id}/objects/${id}`;
}

export function createStorage(platform: Platform, blobs: Blobs) {
  const { db, clock, audit } = platform;
  const blobTracker = createBlobTracker(platform, blobs);

  return {
    blobTracker,
    /** Stores and hashes the bytes. They become an object only at `record`, so they can be checked first. */
    async write(object: Pick<ObjectRow, 'id' | 'org_id' | 'name'>, content: Bytes): Promise<ObjectRow> {
      const measured = await blobTracker.put(blobOf(object), content);
      return { ...object, ...measured, created_at: clock.now() };
    },

    async record(trx: Database, actor: Actor, object: ObjectRow): Promise<void> {
      await trx.insertInto('objects').values(object).execute();
      await blobTracker.commit(trx, blobOf(object));
      await audit(trx, actor, 'object.put', object.id, { name: object.name, size: object.size });
    },

    /** Copies its bytes over the org's damaged objects that should have the same. */
    async repairDuplicates(object: ObjectRow): Promise<void> {
      const prefix = blobOf({ org_id: object.org_id, id: '' });
      for (const { key, sha256 } of await blobTracker.damaged()) {
        if (sha256 !== object.sha256 || !key.startsWith(prefix)) continue;
        const owner = db.selectFrom('objects').select('id').where('id', '=', key.slice(prefix.length));
        await blobTracker.replace(key, blobTracker.read(blobOf(object)), () => owner.executeTakeFirst());
      }
    },

    /** Gives up what was written and never recorded. */
    discard: (object: ObjectRow): Promise<void> => blobTracker.release(db, blobOf(object)).then(blobTracker.sweep),

    async find(org_id: string, keyOrId: string): Promise<ObjectRow> {
      const id = keyOrId.split('/')[1] ?? keyOrId;
      const ours = db.selectFrom('objects').selectAll().where('org_id', '=', org_id);
      const object = await ours.where('id', '=', id).executeTakeFirst();
      if (object && (keyOrId === id || keyOrId === keyOf(object))) return object;
      const hint = 'Store a file with `sandpen storage put FILE`, or see the keys: sandpen storage list';
      throw new SandpenError('not_found', `There is no object with the key ${JSON.stringify(keyOrId)}.`, hint);
    },

    /** Fails before its last chunk if the bytes do not match the object's hash. */
    read: (object: ObjectRow, offset?: number): Bytes => blobTracker.read(blobOf(object), offset),

    async remove(actor: Actor, object: ObjectRow): Promise<void> {
      await db.transaction().execute(async (trx) => {
        await trx.deleteFrom('objects').where('id', '=', object.id).execute();
        await blobTracker.release(trx, blobOf(object));
        await audit(trx, actor, 'object.remove', object.id, { name: object.name });
      });
      await blobTracker.sweep();
    },
  };
}
