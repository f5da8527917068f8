import { ignore } from '../../../api/errors.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { bytesAreDamaged } from '../../platform/blobs/blobs-verified.js';
import type { RevisionRow } from '../../platform/database/skill-tables.js';
import { sha256 } from '../../platform/util/ids.js';
import type { SkillContext } from './context.js';
import { collectFiles, type Files, fingerprintOf, packFiles } from './import/files.js';
import { blobOf, definitionOf } from './revisions.js';

type Context = Pick<SkillContext, 'db' | 'storage'>;

/** Throws if the stored files are damaged or gone. */
async function requireIntact({ storage: { blobTracker } }: Context, revision: RevisionRow): Promise<void> {
  const key = blobOf(revision, 'skills');
  if (await blobTracker.digestOf(key)) {
    for await (const _ of blobTracker.read(key, Infinity));
    return;
  }
  // 0.1.0 recorded no hash of the archive, but a revision is named by the hash of its files.
  const files = await collectFiles(blobTracker.read(key), '', []).catch(ignore('invalid_request', 'too_large'));
  const hash = files && sha256(JSON.stringify([fingerprintOf(files), definitionOf(revision)]));
  if (!hash?.startsWith(revision.revision)) throw bytesAreDamaged(key);
}

/** A revision's files, as a tar. It is checked first, since a reader may stop at one file or trip over a damaged header. */
export async function* readSkill(context: Context, revision: RevisionRow): Bytes {
  await requireIntact(context, revision);
  yield* context.storage.blobTracker.read(blobOf(revision, 'skills'));
}

/** Stores the files of a revision that was imported again, if its stored ones are damaged or gone. */
export async function mendSkill(context: Context, revision: RevisionRow, files: Files): Promise<void> {
  const isIntact = await requireIntact(context, revision).then(() => true, ignore('file_error', 'not_found'));
  if (isIntact) return;
  const owner = context.db.selectFrom('skill_revisions').select('id').where('id', '=', revision.id);
  await context.storage.blobTracker.replace(blobOf(revision, 'skills'), packFiles(files), () =>
    owner.executeTakeFirst(),
  );
}
