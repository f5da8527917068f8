import { ignore } from '../../../../api/errors.js';
import { guestReplies } from '../../../../protocol/guest.js';
import { terminalPaths } from '../../../../protocol/paths.js';
import { theServer } from '../../../platform/calls.js';
import type { Database, ExecRow } from '../../../platform/database/schema.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { runningExecs } from '../../../sandbox/execs/rows.js';
import type { TerminalContext } from './context.js';
import { type Row, terminalTopic } from './rows.js';

/** The terminal's own command, and that of each attached viewer, newest first. */
export async function commandsOf(db: Database, { id, box_id }: Row): Promise<ExecRow[]> {
  const running = await runningExecs(db).where('box_id', '=', box_id).orderBy('id', 'desc').execute();
  return running.filter(({ command }) => command.includes(`${terminalPaths(id).folder}/`));
}

/** Ends the processes of a terminal that is marked as killed, then deletes its row. It is safe to repeat. */
export async function finishKill(context: TerminalContext, row: Row, signal: AbortSignal): Promise<void> {
  const { db, boxes, execs, jobs, notifier, serverId } = context;
  const commands = await commandsOf(db, row);
  // A frozen process cannot be ended.
  if (commands.length > 0) await boxes.awake(theServer(row), row.box_id).catch(ignore('not_found', 'wrong_state'));
  const box = await readBox(db, row.box_id);
  async function close(): Promise<void> {
    await Promise.all(commands.map((exec) => execs.kill(exec, box, 0, signal)));
    await boxes.guestOf(box).ask('terminal.close', { id: row.id }, guestReplies.done, signal);
  }
  // A box that turns out to have ended has taken the processes with it.
  if (box.state === 'running' && box.deleted_at === null) await close().catch(ignore('not_found', 'wrong_state'));
  await db.transaction().execute(async (trx) => {
    // Fencing: a server that has taken the lease may be starting the terminal, and needs the row to end it again.
    const ours = jobs('terminals').fenced(trx, row.id);
    if (!(await ours.set({ lease_owner: serverId }).returning('id').executeTakeFirst())) return;
    await trx.deleteFrom('terminal_tasks').where('terminal_id', '=', row.id).execute();
    await trx.deleteFrom('terminals').where('id', '=', row.id).execute();
  });
  await notifier.notify(db, terminalTopic(row.id));
}
