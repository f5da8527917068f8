import type { Changes } from '../../../api/changes.js';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import type { Box } from '../../../sdk/box.js';
import type { Merged, MergeOptions } from '../../../sdk/changes/types.js';
import { gather } from '../../../sdk/pages.js';
import type { Context } from '../../context.js';
import type { BoxFlags } from '../../flags.js';
import { note } from '../../print.js';
import { noteApplied, noteSynced, noteUndone } from '../changes.js';
import { askPerson, type Decision, mergeOrAsk } from './decide.js';
import { environmentFor } from './devcontainer.js';
import { boxNameOf, createBox, fillBox, findBox, folderToWorkOn, reuseBox } from './folder-box.js';
import { isInteractive, type Job, type Outcome, runJob } from './program.js';
import { refusalsOf, refusedSince, reportRefused } from './refusals.js';
import { LastReview, showSummary } from './review.js';

export interface WorkFlags extends BoxFlags, MergeOptions {
  name?: string;
  apply?: true;
  keep?: true;
  discard?: true;
  undo?: true;
  devcontainer?: boolean;
  localEnv?: string[];
}

/** What `--json` prints. */
interface Report {
  box: Box['info'];
  decision: Exclude<Decision, 'resume'>;
  result: string | null;
  exec?: Outcome['exec'];
  refused: string[];
  changes: Changes | null;
  applied: Merged | null;
}

const NOTE_LENGTH = 45;

const hasWork = ({ items, branches }: Changes): boolean => items.length + branches.length > 0;

/** One run of `sandpen work`, in a box that is ready. */
class Visit {
  readonly #context: Context;
  readonly #box: Box;
  readonly #flags: WorkFlags;
  readonly #review: LastReview;
  readonly #report: Report;

  constructor(context: Context, box: Box, flags: WorkFlags) {
    this.#context = context;
    this.#box = box;
    this.#flags = flags;
    this.#review = new LastReview(context.home, box.id);
    this.#report = { box: box.info, decision: 'keep', result: null, refused: [], changes: null, applied: null };
  }

  async sync(folder: string): Promise<void> {
    try {
      const synced = await this.#merge((options) => this.#box.changes.sync(options));
      if (synced.items.length + synced.left_out.length > 0) noteSynced(synced, `${this.#box.name}`);
    } catch (error) {
      // A client that was killed in its upload left a box with no base. No work was done there, or it had a checkpoint.
      if (!hasCode(error, 'not_found') || (await this.#box.checkpoints()).items.length > 0) throw error;
      await fillBox(this.#box, folder, this.#flags);
    }
  }

  /** With no job, it only decides about what the box already has. */
  async run(first: Job | undefined): Promise<void> {
    for (let job = first; ; job = job && { ...job, task: undefined }) {
      const outcome = job && (await this.#work(job));
      process.exitCode = outcome?.exit_code;
      const decision = await this.#decide(outcome);
      if (decision !== 'resume') return this.#finish(decision);
    }
  }

  get #mayAsk(): boolean {
    return isInteractive() && !this.#context.json;
  }

  #merge(merge: (options: MergeOptions) => Promise<Merged>): Promise<Merged> {
    const { conflicts } = this.#flags;
    return conflicts || !this.#mayAsk ? merge({ conflicts }) : mergeOrAsk(merge);
  }

  async #work(job: Job): Promise<Outcome> {
    const box = this.#box;
    const title = [...(job.task ?? (job.command.join(' ') || job.type)).replace(/[\s\p{Cc}]+/gu, ' ')].slice(
      0,
      NOTE_LENGTH,
    );
    const [before] = await Promise.all([
      refusalsOf(box),
      box.checkpoint({ automatic: true, note: `Before: ${title.join('')}` }),
    ]);
    this.#review.forget();
    const outcome = await runJob(this.#context, box, job);
    this.#report.result = outcome.result ?? null;
    this.#report.exec = outcome.exec;
    this.#report.refused = await refusedSince(box, before);
    await reportRefused(box, this.#report.refused, this.#mayAsk && !this.#flags.discard);
    return outcome;
  }

  async #decide(outcome: Outcome | undefined): Promise<Decision> {
    const { apply, keep, discard } = this.#flags;
    const box = this.#box;
    if (outcome?.state === 'running') {
      note('It is still running. The same command goes back to it.');
      return 'keep';
    }
    if (discard) return 'discard';
    const changes = await box.changes.list();
    this.#report.changes = changes;
    if (!hasWork(changes)) note('The box has no change to apply.');
    if (hasWork(changes) && this.#mayAsk && !apply && !keep) {
      const decision = await askPerson(box, changes);
      this.#review.save(changes);
      return decision;
    }
    if (!this.#context.json) await showSummary(box, changes);
    if (apply && outcome?.state === 'failed') note('It failed, so nothing was applied.');
    return apply && outcome?.state !== 'failed' ? 'apply' : 'keep';
  }

  async #finish(decision: Report['decision']): Promise<void> {
    const { client, json } = this.#context;
    const box = this.#box;
    const { changes } = this.#report;
    if (decision === 'apply' && changes) {
      this.#review.require(changes, `${box.name}`);
      const applied = await this.#merge((options) => box.changes.apply({ ...options, changes }));
      this.#review.forget();
      this.#report.applied = applied;
      if (!json && applied.items.length + applied.branches.length > 0) {
        await noteApplied(applied);
        note(`To take it back: sandpen box apply ${box.name} --undo`);
      }
    } else if (decision === 'discard') {
      const { items } = await gather(client.terminals.list);
      for (const { id, box_id } of items)
        if (box_id === box.id) await client.terminals.kill(id).catch(ignore('not_found'));
      await box.delete();
      this.#review.forget();
      note(`Deleted the box ${box.name}, and its changes.`);
    } else {
      const next =
        changes && hasWork(changes)
          ? ` Review it with \`sandpen box diff ${box.name}\`, then \`box apply\` or \`box rm\`.`
          : '';
      note(`Kept the box ${box.name}.${next}`);
    }
    this.#context.print({ ...this.#report, box: box.info, decision });
  }
}

export async function workOnFolder(context: Context, job: Job, given: WorkFlags): Promise<void> {
  const here = folderToWorkOn(given.upload);
  const flags = { ...given, upload: here.folder };
  const found = await findBox(context, here, flags.name);
  if (flags.undo) {
    const { changes } = context.client.boxes.at(found?.id ?? flags.name ?? boxNameOf(here));
    const undone = await changes.undo({ to: here.folder, conflicts: flags.conflicts });
    return context.json ? context.print(undone) : noteUndone(undone, `${found?.name}`);
  }

  const hasJob = job.task !== undefined || job.command.length > 0 || isInteractive();
  const onlyDecides = !hasJob && (flags.apply || flags.discard);
  if (onlyDecides && !found)
    throw new SandpenError('not_found', 'This folder has no box.', 'Give it work: sandpen work --task TASK');
  if (found && flags.devcontainer && !found.info.environment?.startsWith(`${boxNameOf(here)}@`))
    throw new SandpenError(
      'wrong_state',
      "This folder's box was not made from its devcontainer.",
      'Give another --name.',
    );
  if (found) await reuseBox(found, flags);
  const environment = found ? undefined : await environmentFor(context, here, flags);
  const box = found ?? (await createBox(context, here, flags.name, { ...flags, environment }));
  const visit = new Visit(context, box, flags);
  if (found && !onlyDecides) await visit.sync(here.folder);
  await visit.run(hasJob ? job : undefined);
}
