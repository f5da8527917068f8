import { type Command, Option } from 'commander';
import { SandpenError } from '../../api/errors.js';
import { shellQuote } from '../../api/shell-words.js';
import { type Merged, type MergeOptions, RESOLUTIONS } from '../../sdk/changes/types.js';
import type { Context } from '../context.js';
import { writeTo } from '../exec/sinks.js';
import { note } from '../print.js';
import { countOf, LastReview, noteBesidePatch, noteMerged, showPatch } from './work/review.js';

const NAMED = ['<box>', 'its id or name'] as const;

interface ApplyFlags extends MergeOptions {
  to?: string;
  undo?: true;
  reviewed?: string;
}

export function conflictsFlag(): Option {
  const description = "settle conflicts: write git's markers, or let that side win";
  return new Option('--conflicts <how>', description).choices(RESOLUTIONS);
}

/** The files have the commits' changes already, so a plain `git merge` would refuse. */
async function howToTake(folder: string, branch: string): Promise<string> {
  const { gitWith, noAnswer } = await import('../../sdk/git-run.js');
  const isAhead = await gitWith(['-C', folder])(['merge-base', '--is-ancestor', 'HEAD', `refs/heads/${branch}`]).catch(
    noAnswer,
  );
  const name = shellQuote(branch);
  if (isAhead === undefined) return `To take them, commit or stash your changes, and then: git merge ${name}`;
  return `To take them, and leave your files as they are: git reset ${name}`;
}

export async function noteApplied(merged: Merged): Promise<void> {
  const { items, folder, branches } = merged;
  noteMerged(merged, `Applied ${countOf(items.length, 'change')} to ${folder}`);
  for (const branch of branches) note(`Its commits are on the branch ${branch}. ${await howToTake(folder, branch)}`);
}

export function noteUndone(merged: Merged, box: string): void {
  noteMerged(merged, `Undid ${countOf(merged.items.length, 'change')} in ${merged.folder}`);
  for (const branch of merged.branches) note(`Took back the branch ${branch}.`);
  const drop = `To drop them, roll it back (sandpen box checkpoints ${box}) or delete it.`;
  if (merged.still_in_box) note(`The box still has these changes, and its next apply brings them again. ${drop}`);
}

export function noteSynced(merged: Merged, box: string): void {
  noteMerged(merged, `Brought ${countOf(merged.items.length, 'change')} into the box`);
  if (merged.checkpoint) note(`To get back what the box had: sandpen box rollback ${box} ${merged.checkpoint}`);
  for (const warning of merged.warnings ?? []) note(warning);
}

async function diff(context: Context, ref: string, { stat }: { stat?: true }): Promise<void> {
  const box = await context.client.boxes.get(ref);
  const changes = await box.changes.list();
  if (context.json) return context.print(changes);

  const isForPerson = stat || process.stdout.isTTY;
  const patch = await box.changes.patch({
    format: stat ? 'stat' : isForPerson ? 'text' : 'patch',
    changes: changes.id,
  });
  if (isForPerson) await showPatch(patch, process.stdout);
  else for await (const chunk of patch) await writeTo(process.stdout, chunk);
  if (changes.items.length === 0) note('The box has changed no file.');
  noteBesidePatch(changes);
  // With a pager, only stderr is the terminal.
  if (process.stdout.isTTY || process.stderr.isTTY) new LastReview(context.home, box.id).save(changes);
}

async function apply(context: Context, ref: string, paths: string[], flags: ApplyFlags): Promise<Merged> {
  const box = await context.client.boxes.get(ref);
  const changes = await box.changes.list();
  const review = new LastReview(context.home, box.id);
  if (flags.reviewed === undefined) review.require(changes, ref, paths);
  else if (flags.reviewed !== changes.id)
    throw new SandpenError(
      'wrong_state',
      'Nothing was written: those are no longer the changes.',
      'Review them again.',
    );
  const only = paths.length > 0 ? paths : undefined;
  const merged = await box.changes.apply({ changes, paths: only, to: flags.to, conflicts: flags.conflicts });
  if (!only) review.forget();
  return merged;
}

export function addChangeVerbs(group: Command, context: Context): void {
  const finish = async (merged: Merged, forPeople: (merged: Merged, box: string) => unknown, box: string) =>
    void (context.json ? context.print(merged) : await forPeople(merged, box));

  group
    .command('diff')
    .description('print what a box has changed in its upload or repo, as a patch that git apply takes')
    .argument(...NAMED)
    .option('--stat', 'only the files, and how much of each')
    .action((ref: string, flags: { stat?: true }) => diff(context, ref, flags));

  group
    .command('apply')
    .description("merge a box's changes into the folder that was uploaded; a conflict writes nothing, and exits 5")
    .argument(...NAMED)
    .argument('[path...]', 'only these files and folders, from the top of the folder')
    .option('--to <dir>', 'into this folder')
    .addOption(conflictsFlag())
    .option('--reviewed <id>', 'only if the changes still have this id, from diff --json')
    .addOption(new Option('--undo', "take back the box's last apply, and keep your later edits").conflicts('reviewed'))
    .action(async (ref: string, paths: string[], flags: ApplyFlags) => {
      if (!flags.undo) return finish(await apply(context, ref, paths, flags), noteApplied, ref);
      if (paths.length > 0) throw new SandpenError('invalid_request', '--undo takes no paths.', 'Leave them out.');
      await finish(await context.client.boxes.at(ref).changes.undo(flags), noteUndone, ref);
    });

  group
    .command('sync')
    .description("merge the uploaded folder's later edits into a box; a conflict writes nothing, and exits 5")
    .argument(...NAMED)
    .addOption(conflictsFlag())
    .action(async (ref: string, flags: MergeOptions) =>
      finish(await context.client.boxes.at(ref).changes.sync(flags), noteSynced, ref),
    );
}
