import { SandpenError } from '../../../api/errors.js';
import type { SkillFile } from '../../../api/skills.js';
import type { RevisionRow } from '../../platform/database/skill-tables.js';
import type { SkillContext } from './context.js';
import { readArchive } from './import/archive.js';
import { readSkill } from './stored.js';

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
