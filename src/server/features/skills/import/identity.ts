import { posix } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import type { Skill } from '../../../../api/skills.js';
import type { RevisionRow } from '../../../platform/database/skill-tables.js';

type Source = Skill['source'];
type Revision = Pick<RevisionRow, 'slug' | 'revision' | 'description' | 'source'>;

/** One spelling for a skill's folder, whether it was given whole or as a source and a path. */
function folderOf({ location, path }: Source): string {
  return posix.join(location.replace(/(\.git)?\/?$/, ''), path);
}

/** A skill has no id. An update may move it, rename it or reword its description, but seldom does two of these at once. */
function isSameSkill(old: Revision, fresh: Revision): boolean {
  if (old.revision === fresh.revision) return true;
  const before: Source = JSON.parse(old.source);
  const after: Source = JSON.parse(fresh.source);
  // Collections often hold copies of one skill that differ a little.
  if (before.location === after.location && before.path !== after.path) return false;
  const matches = [
    folderOf(before) === folderOf(after),
    before.name === undefined || before.name === after.name,
    old.description !== '' && old.description === fresh.description,
  ];
  return matches.filter(Boolean).length >= 2;
}

/** Refuses an import that would take the slug of an unrelated skill. `earlier` are its revisions, the latest first. */
export function requireSameSkill(earlier: Revision[], fresh: Revision): void {
  const [latest] = earlier;
  if (!latest || earlier.some((old) => isSameSkill(old, fresh))) return;
  const { location, path }: Source = JSON.parse(latest.source);
  throw new SandpenError(
    'already_exists',
    `Another skill is already called ${fresh.slug}. It came from ${location}${path === '.' ? '' : `, at ${path}`}.`,
    `To keep both, add --name OTHER. If this is a new version of that skill, add --name ${fresh.slug}`,
  );
}
