import { tooManyIgnored, tooManyRules } from '../../api/base-limits.js';
import type { Base, Edit, RevisionPlan } from '../../api/changes.js';
import { SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { formatSize } from '../../api/units.js';

/**
 * The base moves on only after the files are written, which is too late for the server to refuse. So this checks first
 * that it will take these edits. It reads the base only if they make it grow.
 */
export async function requireRoomInBase(edits: Edit[], readBase: () => Promise<Base>, otherWay: string): Promise<void> {
  const hint = `Name the folders of packages and builds in .gitignore, or ${otherWay}`;
  if (edits.length > LIMITS.baseFiles)
    throw new SandpenError('too_large', `Nothing was written: over ${LIMITS.baseFiles} files have changed.`, hint);
  const growth = edits.filter(({ before }) => !before).length - edits.filter(({ after }) => !after).length;
  if (growth <= 0 || (await readBase()).files.length + growth <= LIMITS.baseFiles) return;
  const message = `Nothing was written: the two copies would share over ${LIMITS.baseFiles} files.`;
  throw new SandpenError('too_large', message, hint);
}

/** The same check, for what a base records of the files that it does not hold. */
export function requireRoomForIgnored({
  ignored,
  left_out,
  rules,
}: Pick<Base, 'ignored' | 'left_out' | 'rules'>): void {
  if (Buffer.byteLength(rules) > LIMITS.ignoreRuleBytes) throw tooManyRules();
  if (Math.max(ignored.length, left_out.length) > LIMITS.baseFiles) throw tooManyIgnored();
}

function sizeOf(plan: RevisionPlan): number {
  try {
    return Buffer.byteLength(JSON.stringify(plan));
  } catch (error) {
    // V8 makes no string of over 512 MiB.
    if (error instanceof RangeError) return Infinity;
    throw error;
  }
}

/** The same check, for the size of the plan that will move the base on. Long paths fill it with fewer files. */
export function requireRoomInPlan(plan: RevisionPlan): void {
  if (sizeOf(plan) <= LIMITS.planBytes) return;
  const message = `Nothing was written: the list of changed and ignored files is over ${formatSize(LIMITS.planBytes)}.`;
  throw new SandpenError('too_large', message, 'Name the folders of packages and builds in .gitignore.');
}
