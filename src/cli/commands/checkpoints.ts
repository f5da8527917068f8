import type { Command } from 'commander';
import type { Checkpoint, ListedCheckpoint } from '../../api/checkpoints.js';
import { formatSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Context } from '../context.js';
import { ago, note, table } from '../print.js';
import type { Naming } from './holder.js';

const labelOf = ({ id, name }: Checkpoint) => name ?? id;

/** The verbs that a box and a session share. */
export function addCheckpointVerbs(group: Command, context: Context, naming: Naming): void {
  const verb = (name: string, description: string) => naming.declare(group.command(name).description(description));

  const checkpointTable = table<ListedCheckpoint>(
    {
      ID: ({ id }) => id,
      NAME: ({ name }) => name,
      KIND: ({ automatic }) => (automatic ? 'automatic' : 'kept'),
      SIZE: ({ size }) => (size === null ? undefined : formatSize(size)),
      CREATED: ({ created_at }) => ago(created_at),
      NOTE: (checkpoint) => checkpoint.note,
    },
    `There are no checkpoints. Make one: sandpen ${group.name()} checkpoint`,
  );

  const create = verb('checkpoint', "record a box's disk while its processes go on, and print the checkpoint's id")
    .option('--name <name>', 'to use in place of the id')
    .option('--note <text>', 'what it is for');
  create.action(async () => {
    const { holder } = await naming.find(create);
    const made = await holder.checkpoint(create.opts<{ name?: string; note?: string }>());
    context.print(made, ({ id }) => id);
    for (const warning of made.warnings) note(`sandpen: warning: ${warning}`);
  });

  const list = verb('checkpoints', 'list checkpoints, newest first');
  list.option('--rm <checkpoint>', 'delete this one, by id or name').action(async () => {
    const { holder } = await naming.find(list);
    const { rm } = list.opts<{ rm?: string }>();
    if (rm === undefined) return context.print(await gather((page) => holder.checkpoints(page)), checkpointTable);
    await holder.removeCheckpoint(rm);
    context.confirm({ deleted: [rm] }, `Deleted the checkpoint ${rm}.`);
  });

  const rollback = verb('rollback', "return a box's disk to a checkpoint, and start the box afresh");
  rollback.argument('<checkpoint>', 'its id or name').action(async () => {
    const { holder, args } = await naming.find(rollback);
    const outcome = await holder.rollback(String(args[0]));
    context.confirm(outcome, `Rolled back to ${labelOf(outcome.checkpoint)}.`);
    for (const warning of outcome.warnings) note(`sandpen: warning: ${warning}`);
    const command = ['sandpen', group.name(), 'rollback', ...rollback.args.slice(0, -1), outcome.left.id];
    if (!context.json) note(`To undo that: ${command.join(' ')}`);
  });
}
