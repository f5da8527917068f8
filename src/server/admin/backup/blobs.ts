import type { Summary } from '../../../api/backup.js';
import { hasCode, messageOf } from '../../../api/errors.js';
import type { AddPart } from '../../../protocol/parts.js';
import { type Blobs, type Bytes, bytesAreGone } from '../../platform/blobs/blobs.js';
import type { Database } from '../../platform/database/schema.js';

/** The blobs that nothing can make again. A skill's dependencies are installed anew when they are gone. */
async function requiredKeys(copy: Database): Promise<Set<string>> {
  const objects = await copy.selectFrom('objects').select(['org_id', 'id']).execute();
  const revisions = await copy.selectFrom('skill_revisions').select(['org_id', 'id']).execute();
  return new Set([
    ...objects.map(({ org_id, id }) => `${org_id}/objects/${id}`),
    ...revisions.map(({ org_id, id }) => `${org_id}/skills/${id}`),
  ]);
}

/** Adds the stored bytes, from a reader that checks their hashes. Returns those that are damaged or gone. */
export async function addBlobs(
  blobs: Pick<Blobs, 'list' | 'read'>,
  copy: Database,
  add: AddPart,
): Promise<Summary['left_out']> {
  const leftOut: Summary['left_out'] = [];
  const unseen = await requiredKeys(copy);

  /** A damaged blob ends early, so the restored server also finds it damaged, and the rest of the backup is usable. */
  async function* read(key: string): Bytes {
    try {
      yield* blobs.read(key);
    } catch (error) {
      if (!hasCode(error, 'file_error', 'not_found')) throw error;
      leftOut.push({ id: key, error: messageOf(error) });
    }
  }

  for await (const key of blobs.list()) {
    // What is under `server` belongs to this very storage. A pending blob has no owner, and may be swept at any time.
    const loose = copy.selectFrom('loose_blobs').select('key').where('key', '=', key);
    if (key.startsWith('server/') || (await loose.executeTakeFirst())) continue;
    await add(`blobs/${key}`, read(key));
    unseen.delete(key);
  }
  return [...leftOut, ...[...unseen].map((id) => ({ id, error: bytesAreGone().message }))];
}
