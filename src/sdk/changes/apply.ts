import { posix } from 'node:path';
import type { Edit, Origin, PathProblem, VersionAt } from '../../api/changes.js';
import { hasCode, ignore, messageOf, SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { formatSize } from '../../api/units.js';
import { filesOf, isSameVersion } from '../../protocol/tree/contents.js';
import { coverOf, fold } from '../../protocol/tree/paths.js';
import { TreeReader } from '../../protocol/tree/read.js';

import { prepareUpload } from '../upload.js';
import { fetchBranches, type RefMove } from './branches.js';
import { requireRoomInBase, requireRoomInPlan } from './capacity.js';
import { choose } from './choose.js';
import { History, type Journal } from './journal.js';
import { type MergePlan, requireNoConflicts } from './merge.js';
import { findOrigin, identify, isSameFolder } from './origin.js';
import { finishPending, perform, planForFolder } from './perform.js';
import { isKept, type Store } from './store.js';
import { askGit, survey } from './survey.js';
import type { ApplyOptions, Merged, Remote } from './types.js';

/** A box's name comes first. A session or a terminal goes by what the caller said. */
export async function refsOf({ transport, params, signal }: Remote): Promise<string[]> {
  if (params.holder !== 'boxes') return [params.id];
  const box = await transport.call('GET /v1/boxes/{id}', { params, signal }).catch(ignore('not_found'));
  return box ? [box.name ?? box.id, box.id] : [params.id];
}

/** The user may have had git ignore a file since the upload, or made an ignored one under a name that the box uses too. */
async function findIgnored(folder: string, edits: Edit[], signal?: AbortSignal): Promise<Set<string>> {
  const tree = new TreeReader(folder);
  const present = edits.filter(({ path }) => tree.entry(path)?.isDirectory() === false).map(({ path }) => path);
  const { listing } = present.length > 0 ? await askGit(folder, signal) : {};
  // Without git, a file that the base lacks is still safe: it is a conflict.
  if (!listing) return new Set();
  const listed = new Set([...listing.files].map((name) => name.normalize()));
  return new Set(present.filter((path) => !listed.has(path.normalize())));
}

/** The user's new files, one of which may be a renamed one. What stayed here is none of them: no apply may write there. */
async function addedIn(folder: string, { transport, params, signal }: Remote): Promise<VersionAt[]> {
  const base = await transport.call('GET /v1/{holder}/{id}/base', { params, signal });
  const { exclude, include, file } = base.origin ?? {};
  if (file) return [];
  const [prepared, view] = await Promise.all([
    prepareUpload(folder, { exclude, include, signal }),
    askGit(folder, signal),
  ]);
  const taken = new Set([...base.files.map(({ path }) => path), ...base.left_out, ...base.ignored]);
  const paths = [...survey(prepared, view).files].filter((path) => !coverOf(taken, path));
  const versions = await new TreeReader(folder).versions(paths);
  return paths.flatMap((path, index) => (versions[index] ? [{ path, ...versions[index] }] : []));
}

/** An edit of .gitignore can make a credential file look like any other. The base must learn first which to keep here. */
async function credentialsAtRisk({ folder, exclude, include, file }: Origin, edits: Edit[], signal?: AbortSignal) {
  if (file || !edits.some(({ path }) => posix.basename(fold(path)) === '.gitignore')) return undefined;
  return (await prepareUpload(folder, { exclude, include, signal })).left_out.map(({ path }) => path);
}

/** A file that still has the markers of a sync's conflict is a conflict here too. */
function settleMarkers({ steps, conflicted }: MergePlan, store: Store, { conflicts }: ApplyOptions) {
  const hasMarkers = (version: Edit['after']) =>
    version && isKept(version) && /^<{7} box\r?$/m.test(store.read(version).toString('latin1'));
  const marked = steps.filter(({ before, after }) => hasMarkers(after) && !hasMarkers(before));
  if (conflicts === 'markers' || conflicts === 'box')
    return { steps, conflicted: [...new Set([...conflicted, ...marked.map(({ path }) => path)])] };
  // The folder can win only with a file of its own. A new one may be all that is left of a file that was renamed.
  const unsettled = marked.filter(({ before }) => !conflicts || !before);
  requireNoConflicts(
    unsettled.map(({ path }) => ({ path, reason: 'a sync left conflict markers in it' })),
    'Settle them in the box, or bring the markers here: add --conflicts markers',
  );
  return { steps: steps.filter((step) => !marked.includes(step)), conflicted };
}

function requireWithinLimit(edits: Edit[]): void {
  if (filesOf(edits, 'after').reduce((sum, { size }) => sum + size, 0) <= LIMITS.changedBytes) return;
  const message = `The changed files hold over ${formatSize(LIMITS.changedBytes)}.`;
  throw new SandpenError('too_large', message, 'Apply some paths at a time, or copy large files out: sandpen box cp');
}

function together(first: Merged | undefined, second: Merged): Merged {
  if (!first) return second;
  const items = [...new Map([...first.items, ...second.items].map((item) => [item.path, item])).values()];
  const branches = [...new Set([...first.branches, ...second.branches])];
  return { ...second, items, branches, conflicted: [...first.conflicted, ...second.conflicted] };
}

export async function apply(remote: Remote, options: ApplyOptions): Promise<Merged> {
  const { transport, params, signal } = remote;
  const changes = options.changes ?? (await transport.call('GET /v1/{holder}/{id}/changes', { params, signal }));
  const refs = await refsOf(remote);
  const box = { ...params, id: refs.at(-1) ?? params.id };
  const here =
    options.to === undefined ? findOrigin(changes.origin, 'Say where to apply it: --to DIR') : identify(options.to);
  const { folder } = here;
  // A cloned repo's box takes the first folder that it is applied to for its own.
  const origin: Origin | undefined = isSameFolder(changes.origin ?? here, here)
    ? { ...changes.origin, ...here }
    : undefined;

  using history = new History(folder);
  const earlier = await finishPending(remote, history, options);
  // The list is from before that apply was finished, and so from before it moved the base.
  const settled = earlier?.journal.box.id === box.id ? earlier.journal.revision : undefined;
  const settledAt = new Map(settled?.edits.map(({ path, after }) => [path, after]));
  const chosen = (options.paths ? choose(changes.items, options.paths) : changes.items)
    .map(({ path, before, after }) => ({
      path,
      before: settledAt.has(path) ? (settledAt.get(path) ?? null) : before,
      after,
    }))
    .filter(({ before, after }) => !isSameVersion(before, after));
  const ignored = await findIgnored(
    folder,
    chosen.filter(({ path }) => path !== changes.origin?.file),
    signal,
  );
  const edits = chosen.filter(({ path }) => !ignored.has(path));
  const left_out: PathProblem[] = [...changes.left_out];
  for (const path of ignored) left_out.push({ path, reason: 'git ignores it in your folder' });
  requireWithinLimit(edits);
  const readBase = () => transport.call('GET /v1/{holder}/{id}/base', { params, signal });
  if (origin) await requireRoomInBase(edits, readBase, 'apply fewer: sandpen box apply BOX PATH...');

  const record = history.begin();
  const store = record.openStore();
  const [fetchBase, fetchSource] = [store.fromServer(remote, 'base'), store.fromServer(remote, 'box')];
  const plan = await planForFolder(
    folder,
    edits,
    { store, fetchBase, fetchSource, added: () => addedIn(folder, remote) },
    options,
  );
  const { steps, conflicted } = settleMarkers(plan, store, options);
  if (origin) {
    // The base moves on with these, and moves back with those at an undo.
    await fetchSource(filesOf(edits, 'after').filter(isKept));
    await fetchBase(filesOf(edits, 'before').filter(isKept));
  }

  const pending = options.paths ? [] : changes.branches.filter(({ commit }) => !settled?.add_commits?.includes(commit));
  let branches: RefMove[] = [];
  try {
    const arrival = { folder, subfolder: changes.origin?.subfolder, label: refs[0] ?? box.id, scratch: store.folder };
    if (pending.length > 0) branches = await fetchBranches(remote, { ...arrival, branches: pending });
  } catch (error) {
    if (!hasCode(error, 'file_error', 'unsupported', 'too_large')) throw error;
    for (const { name } of pending) left_out.push({ path: `the branch ${name}`, reason: messageOf(error) });
  }

  const nothing = { folder, items: [], next_cursor: null, conflicted: [], branches: [], left_out };
  if (edits.length === 0 && branches.length === 0) return together(earlier?.result, nothing);
  const add_commits = branches.length > 0 ? pending.map(({ commit }) => commit) : [];
  const journal: Journal = {
    folder,
    box,
    refs,
    steps,
    done: 0,
    branches,
    revision: origin && { edits, add_commits, origin, left_out: await credentialsAtRisk(origin, edits, signal) },
  };
  if (journal.revision) requireRoomInPlan(journal.revision);
  await record.save(journal);
  const result = await perform(remote, history, record, journal);
  return together(earlier?.result, {
    ...result,
    conflicted,
    followed: plan.followed,
    left_out: [...left_out, ...result.left_out],
  });
}
