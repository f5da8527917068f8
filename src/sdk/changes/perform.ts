import { dirname, join } from 'node:path';
import type { PathProblem } from '../../api/changes.js';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import { filesOf } from '../../protocol/tree/contents.js';
import { findObstacles } from '../../protocol/tree/obstacles.js';
import { statIfThere, TreeReader } from '../../protocol/tree/read.js';
import { removeDraftBeside, type Step, writeSteps } from '../../protocol/tree/write.js';
import { moveRefs } from './branches.js';
import { type ApplyRecord, flush, type History, type Journal } from './journal.js';
import { conflictHint, itemsOf, type MergePlan, planMerge, requireNoConflicts, rulesFor, type Sides } from './merge.js';
import { isKept, type Store } from './store.js';
import type { Merged, MergeOptions, Remote } from './types.js';

/** A step in a journal also has the permissions that its file had, for an undo. */
export type RecordedStep = Step & { oldPermissions?: number };

const OBSTACLE_HINT = 'Move what is in the way, or apply other paths: sandpen box apply BOX PATH...';
const REFUSALS = ['forbidden', 'wrong_state', 'quota_exceeded', 'budget_exhausted', 'too_large'] as const;

/** Plans a merge into a folder, or throws at a conflict. The store then has each file's bytes from before and after. */
export async function planForFolder(
  folder: string,
  edits: Step[],
  sides: Omit<Sides, 'target'> & Pick<Sides['target'], 'added'>,
  options: MergeOptions,
): Promise<MergePlan> {
  const tree = new TreeReader(folder);
  const target = { versions: tree.versions.bind(tree), added: sides.added, fetch: sides.store.fromFolder(folder) };
  const plan = await planMerge(edits, { ...sides, target }, rulesFor('folder', options));
  const hint = plan.conflicts.length > 0 ? conflictHint(options) : OBSTACLE_HINT;
  requireNoConflicts([...plan.conflicts, ...findObstacles(tree, plan.steps)], hint);
  await target.fetch(filesOf(plan.steps, 'before'));
  await sides.fetchSource(filesOf(plan.steps, 'after'));

  function recorded(step: Step): RecordedStep {
    const stats = step.before && statIfThere(join(folder, step.path));
    return stats?.isFile() ? { ...step, oldPermissions: stats.mode & 0o777 } : step;
  }
  return { ...plan, steps: plan.steps.map(recorded) };
}

/** For edits whose contents are all in the store already. */
export function planFromStore(folder: string, edits: Step[], store: Store, options: MergeOptions): Promise<MergePlan> {
  const nothing = async () => {};
  return planForFolder(
    folder,
    edits,
    { store, fetchBase: nothing, fetchSource: nothing, added: async () => [] },
    options,
  );
}

/** Does the rest of what a saved journal says. Each part is safe to repeat. */
export async function perform(
  remote: Remote,
  history: History,
  record: ApplyRecord,
  journal: Journal,
): Promise<Merged> {
  const { folder, steps, done, revision, undoes } = journal;
  const store = record.openStore();
  try {
    for await (const _ of writeSteps(folder, steps.slice(done), store.pathOf)) record.noteStep();
  } catch (error) {
    const hint = 'Run the command again to finish it, or take it back with --undo.';
    const code = hasCode(error, 'wrong_state') ? 'wrong_state' : 'file_error';
    throw new SandpenError(code, `Only a part of the changes was written. ${messageOf(error)}`, hint, { cause: error });
  }
  const branches = await moveRefs(folder, journal.branches);

  // Once the base has moved, a file that a power cut emptied would count as the user's own edit.
  const files = filesOf(steps, 'after').filter(({ mode }) => mode !== 'link');
  await flush([
    ...files.map(({ path }) => join(folder, path)),
    ...new Set(steps.map(({ path }) => dirname(join(folder, path)))),
  ]);
  const left_out: PathProblem[] = [];
  if (revision) {
    const parts = { params: journal.box, upload: () => store.pack(revision, isKept), signal: remote.signal };
    await remote.transport.call('PATCH /v1/{holder}/{id}/base', parts).catch((error) => {
      // A refusal must not block the folder for good. With the base where it was, the same changes merge again.
      if (!hasCode(error, 'not_found', ...REFUSALS)) throw error;
      if (!hasCode(error, 'not_found')) left_out.push({ path: "the box's record of this", reason: messageOf(error) });
    });
  }

  if (undoes) for (const each of [...history.records.filter(({ name }) => name === undoes), record]) each.remove();
  else await record.save({ ...journal, done: steps.length, isFinished: true });
  return { folder, items: itemsOf(steps), next_cursor: null, conflicted: [], branches, left_out };
}

/** Finishes the apply or undo that a killed client left, if there is one. The user may have edited the folder since. */
export async function finishPending(remote: Remote, history: History, options: MergeOptions) {
  const [record] = history.records;
  const journal = record?.read();
  if (!record || !journal || journal.isFinished) return undefined;

  const { folder, steps, done } = journal;
  const rest = steps.slice(done);
  if (rest[0]) removeDraftBeside(folder, rest[0].path);
  const plan = await planFromStore(folder, rest, record.openStore(), options);
  const replanned = new Set(plan.steps.map(({ path }) => path));
  const made = [...steps.slice(0, done), ...rest.filter(({ path }) => !replanned.has(path))];
  const next = { ...journal, steps: [...made, ...plan.steps], done: made.length };
  await record.save(next);
  return { journal, result: { ...(await perform(remote, history, record, next)), conflicted: plan.conflicted } };
}
