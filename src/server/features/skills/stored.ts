import { ignore, SandpenError } from '../../../api/errors.js';
import type { SkillFile } from '../../../api/skills.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { bytesAreDamaged } from '../../platform/blobs/blobs-verified.js';
import type { RevisionRow } from '../../platform/database/skill-tables.js';
import { sha256 } from '../../platform/util/ids.js';
import type { SkillContext } from './context.js';
import { readArchive } from './import/archive.js';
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
export async function repairSkill(context: Context, revision: RevisionRow, files: Files): Promise<void> {
  const isIntact = await requireIntact(context, revision).then(() => true, ignore('file_error', 'not_found'));
  if (isIntact) return;
  const owner = context.db.selectFrom('skill_revisions').select('id').where('id', '=', revision.id);
  await context.storage.blobTracker.replace(blobOf(revision, 'skills'), packFiles(files), () =>
    owner.executeTakeFirst(),
  );
}

const entriesOf = (context: SkillContext, revision: RevisionRow) => readArchive(readSkill(context, revision));

export async function listFiles(context: SkillContext, revision: RevisionRow): Promise<SkillFile[]> {
  const files: SkillFile[] = [];
  for await (const { path, size, executable } of entriesOf(context, revision)) files.push({ path, size, executable });
  return files;
}

export async function readFile(context: SkillContext, revision: RevisionRow, path: string): Promise<Buffer> {
  for await (const entry of entriesOf(context, revision)) if (entry.path === path) return await entry.read();
  const message = `The skill ${revision.slug} has no file ${JSON.stringify(path)}.`;
  throw new SandpenError('not_found', message, `See its files: sandpen skill files ${revision.slug}`);
}
