import { createHash } from 'node:crypto';
import type { Branch, Change, Changes, Edit, FileVersion } from '../../../api/changes.js';
import { SandpenError } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { filterPaced, forEachPaced, indexPaced } from '../../../protocol/pace.js';
import { isSameVersion, versionOf } from '../../../protocol/tree/contents.js';
import { byPath, coverOf, faultOfPath, fold, parentsOf } from '../../../protocol/tree/paths.js';
import { stringifyLong } from '../../platform/util/long-json.js';
import type { StoredBase } from './bases.js';
import { type BoxTree, tooManyFiles } from './box-tree.js';
import { findBranches } from './branches.js';
import { warningFor } from './warnings.js';

const LISTED_LEFT_OUT = 1000;

function changeOf(edit: Edit): Change {
  const { path, before, after } = edit;
  const change = before && after ? 'modified' : after ? 'added' : 'deleted';
  return { path, change, before, after, warning: warningFor(edit) };
}

function faultOfLink(path: string, version: FileVersion | null): string | undefined {
  if (version?.mode !== 'link') return undefined;
  if (version.size === 0 || version.size > LIMITS.pathBytes) return 'it is a link with no valid target';
  return /(^|\/)\.gitmodules$/.test(fold(path)) ? 'git takes no link of that name' : undefined;
}

/** A patch could not show both a file and something inside it, and so would hide one. */
function requireTree(files: Set<string>): Promise<void> {
  return forEachPaced(files, (path) => {
    if (parentsOf(path).some((parent) => files.has(parent)))
      throw new SandpenError('wrong_state', `The box reports ${path} inside a file.`, 'Run the command again.');
  });
}

async function idOf(items: Change[], branches: Branch[]): Promise<string> {
  const hash = createHash('sha256');
  for await (const piece of stringifyLong([items, branches])) hash.update(piece);
  return hash.digest('hex');
}

/** Those of the files and folders outside the base that the box has written, as far as that is cheap to tell. */
async function changedOutside(
  tree: BoxTree,
  base: StoredBase,
  inBase: Map<string, unknown>,
  listed: string[],
): Promise<string[]> {
  const outside = new Set([...base.left_out, ...base.ignored]);
  const uploaded = new Map(base.watched?.map(({ path, hash }) => [path, hash]));
  const singles = [...uploaded.keys(), ...base.left_out.slice(0, LISTED_LEFT_OUT)].filter((path) => !inBase.has(path));
  // One path stands for each folder. Git also lists a tracked file that the box lacks, so each is looked at.
  const samples = await indexPaced([...singles, ...listed], (path) => coverOf(outside, path));
  const usable = await filterPaced(samples, ([cover, path]) => cover && !faultOfPath(path));
  const looked = usable.slice(0, 3 * LISTED_LEFT_OUT);
  const versions = await tree.versions(looked.map(([, path]) => path));
  const isChanged = (path: string, version: FileVersion | null | undefined) =>
    version && version.hash !== uploaded.get(path);
  return looked.filter(([, path], index) => isChanged(path, versions[index])).map(([cover = '']) => cover);
}

/**
 * A file of the base is compared whatever the box now ignores. A new one counts unless the box ignores it, or the user's
 * folder had something there that the base lacks: so no .gitignore of the box's can lead an apply to such a file.
 */
export async function compare(tree: BoxTree, base: StoredBase): Promise<Changes> {
  const before = await indexPaced(base.files, ({ path }) => path);
  const [ignored, withheld] = [new Set(base.ignored), new Set(base.left_out)];
  const leftOut = new Map<string, string>();
  const [listed, { branches, waiting }] = await Promise.all([
    tree.list(base.rules),
    base.commits ? findBranches(tree, base.commits) : { branches: [], waiting: [] },
  ]);
  for (const { path, reason } of waiting) leftOut.set(path, reason);

  function isCandidate(path: string): boolean {
    const cover = coverOf(withheld, path) ?? coverOf(ignored, path);
    const isTooLong = Buffer.byteLength(path) > LIMITS.pathBytes;
    const fault = isTooLong ? 'its path is too long' : faultOfPath(path);
    if (fault) leftOut.set(path.slice(0, 1000), fault);
    return !fault && cover === undefined;
  }
  const unknown = await filterPaced(listed, (path) => !before.has(path));
  const added = await filterPaced(unknown, isCandidate);
  if (added.length > LIMITS.baseFiles) throw tooManyFiles();

  for (const path of await changedOutside(tree, base, before, unknown))
    leftOut.set(path, withheld.has(path) ? 'the upload left yours out' : 'git ignores it in your folder');

  const paths = [...before.keys(), ...added];
  const versions = await tree.versions(paths);
  const items: Change[] = [];
  const present = new Set<string>();
  await forEachPaced(paths, (path, index) => {
    const old = before.get(path);
    const edit = { path, before: old ? versionOf(old) : null, after: versions[index] ?? null };
    if (edit.after) present.add(path);
    const isUnreadable = !edit.before && !edit.after && path.includes('\uFFFD');
    if (isUnreadable) leftOut.set(path, 'its name is not UTF-8');
    if (isSameVersion(edit.before, edit.after)) return;
    const fault = faultOfLink(path, edit.after);
    if (fault) leftOut.set(path, fault);
    else items.push(changeOf(edit));
  });
  await requireTree(present);
  items.sort(byPath);

  const left_out = [...leftOut].slice(0, LISTED_LEFT_OUT).map(([path, reason]) => ({ path, reason }));
  const id = await idOf(items, branches);
  return { id, origin: base.origin, items, next_cursor: null, branches, left_out: left_out.sort(byPath) };
}
