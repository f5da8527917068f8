import { type Branch, CommitId, type PathProblem } from '../../../api/changes.js';
import { ignore } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { filterPaced, forEachPaced } from '../../../protocol/pace.js';
import { coverOf, faultOfPath } from '../../../protocol/tree/paths.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import type { BoxTree } from './box-tree.js';

export const MAX_KNOWN_COMMITS = 5000;
const MAX_BRANCHES = 50;
/** Each costs a run of git, also one that turns out to have no new commit. */
const MAX_TIPS_READ = 500;
const MAX_SUBJECTS = 20;

const isCommitId = (text: string): boolean => CommitId.safeParse(text).success;
const not = (id: string): string => `^${id}`;

/** The tips of all the repo's refs, newest first. Null if there is no repo that git can read. */
export async function knownCommitsOf(tree: BoxTree): Promise<string[] | null> {
  const tips = await tree.gitLines(['rev-list', '--no-walk', '--all']).catch(ignore('file_error'));
  return tips?.slice(0, MAX_KNOWN_COMMITS).filter(isCommitId) ?? null;
}

/** The box chose the name, and a client will make a ref of it. */
function safeNameOf(ref: string): string {
  const name = ref.replace(/^refs\/heads\//, '').slice(0, 100);
  return name.replace(/[^\p{L}\p{N}_./-]|\.(?=\.|\/|$|lock(\/|$))|(?<=^|\/)[./]|\/$/gu, '-') || '-';
}

/** A tracked file that stayed behind would look deleted, and the box's next `git commit -a` would make it so. */
export async function hideLeftOut(tree: BoxTree, left_out: string[]): Promise<void> {
  const withheld = new Set(left_out);
  const tracked = (await tree.gitLines(['ls-files', '-z']).catch(ignore('file_error', 'too_large'))) ?? [];
  const missing = await filterPaced(tracked, (path) => coverOf(withheld, path));
  const args = ['update-index', '--skip-worktree', '-z', '--stdin'];
  if (missing.length > 0) await tree.gitLines(args, missing, '\0').catch(ignore('file_error'));
}

/** The paths that these commits touch, and that the tip has otherwise than the box's folder, which is what a diff shows. */
async function findDiffering(tree: BoxTree, tip: string, commits: string[]): Promise<string[]> {
  const log = ['diff-tree', '--stdin', '-r', '-m', '-z', '--root', '--no-commit-id', '--name-only'];
  const touched = await filterPaced(new Set(await tree.gitLines(log, commits)), (path) => !faultOfPath(path));
  const rows = await tree.gitLines(['ls-tree', '-r', '-z', tip]);
  const atTip = new Map<string, string | undefined>();
  await forEachPaced(rows, (row) => atTip.set(row.slice(row.indexOf('\t') + 1), row.split(/[ \t]/, 3)[2]));
  const versions = await tree.versions(touched);
  const files = await filterPaced(
    touched,
    (path, index) => versions[index] && versions[index].mode !== 'link' && !/[\r\n]|^"/.test(path),
  );
  const ids = files.length > 0 ? await tree.gitLines(['hash-object', '--no-filters', '--stdin-paths'], files) : [];
  const inFolder = new Map<string, string | undefined>();
  await forEachPaced(files, (path, index) => inFolder.set(path, ids[index]));
  return filterPaced(touched, (path) => atTip.get(path) !== inFolder.get(path));
}

const nameOf = (ref: string): string => (ref === 'HEAD' ? 'detached' : safeNameOf(ref));

/**
 * The branches with commits that none of `known` leads to. A detached HEAD counts as the branch `detached`. `waiting`
 * names those past the limit, whose turn comes once the others have been applied.
 */
export async function findBranches(
  tree: BoxTree,
  known: string[],
): Promise<{ branches: Branch[]; waiting: PathProblem[] }> {
  const lines = (await tree.gitLines(['show-ref', '--head', '--heads']).catch(ignore('file_error'))) ?? [];
  const isKnown = new Set(known);
  const tips = lines
    .map((line) => line.split(' '))
    .map(([commit = '', ref = '']) => ({ commit, ref }))
    .filter(({ commit }) => isCommitId(commit) && !isKnown.has(commit));
  const onBranches = new Set(tips.filter(({ ref }) => ref !== 'HEAD').map(({ commit }) => commit));

  const branches: Branch[] = [];
  const waiting: PathProblem[] = [];
  for (const [index, { commit, ref }] of tips.entries()) {
    if (ref === 'HEAD' && onBranches.has(commit)) continue;
    if (branches.length >= MAX_BRANCHES || index >= MAX_TIPS_READ) {
      const reason = `one apply brings ${MAX_BRANCHES} branches, so apply again`;
      waiting.push({ path: `the branch ${nameOf(ref)}`, reason });
      continue;
    }
    const args = ['rev-list', '--format=> %<(200,trunc)%s', '--max-count=10000', '--ignore-missing', '--stdin'];
    const log = (await tree.gitLines(args, [commit, ...known.map(not)]).catch(ignore('file_error'))) ?? [];
    const subjects = log.filter((line) => line.startsWith('>')).map((line) => line.slice(2, 402).trimEnd());
    if (subjects.length === 0) continue;
    const commits = log.filter((line) => line.startsWith('commit ')).map((line) => line.slice('commit '.length));
    const differing = await findDiffering(tree, commit, commits).catch(ignore('file_error', 'too_large'));
    branches.push({
      name: nameOf(ref),
      commit,
      count: subjects.length,
      subjects: subjects.slice(0, MAX_SUBJECTS),
      differing: differing?.slice(0, LIMITS.pathsAtOnce) ?? ['.'],
    });
  }
  return { branches, waiting };
}

/** All that `want` needs, less what those commits of `have` that the box knows lead to. */
export async function* packCommits(tree: BoxTree, want: string[], have: string[]): Bytes {
  const existing = ['rev-list', '--no-walk', '--ignore-missing', '--stdin'];
  const shared = have.length > 0 ? (await tree.gitLines(existing, have)).filter(isCommitId) : [];
  const args = ['pack-objects', '--revs', '--stdout', '--quiet', '--delta-base-offset'];
  yield* tree.git(args, [...want, ...shared.map(not)], LIMITS.changedBytes);
}
