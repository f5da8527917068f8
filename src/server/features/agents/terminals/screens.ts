import type { Monitor } from '../../../../api/dispatch.js';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import type { Screen } from '../../../../api/terminals.js';
import { terminalReplies, type View } from '../../../../protocol/terminals.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { withDeadline } from '../../../sandbox/execs/deadline.js';
import type { TerminalContext } from './context.js';
import { presentTerminal, type Row } from './rows.js';

export const SIZE = { cols: 120, rows: 40 };
const OUTPUT_LINES = 20;
/** A box may pause while it is asked. */
const LOOK_MS = 10_000;

/** Nothing, if the box sleeps or tmux is gone. It wakes no box, and does not count as use. */
export async function look(context: TerminalContext, row: Row, history?: number): Promise<View | undefined> {
  const { db, boxes, signal } = context;
  const box = await readBox(db, row.box_id);
  if (box.state !== 'running' || box.deleted_at !== null) return undefined;
  try {
    return await withDeadline({ ms: LOOK_MS, message: 'The box does not answer.', signal }, (bounded) =>
      boxes.guestOf(box).ask('terminal.look', { id: row.id, history }, terminalReplies.view, bounded),
    );
  } catch (error) {
    if (error instanceof SandpenError) return undefined;
    throw error;
  }
}

function tidy({ content, cols, rows }: View): Screen {
  const lines = content.split('\n').map((line) => line.trimEnd());
  return { content: lines.join('\n').trimEnd(), cols, rows };
}

function lastLines(text: string, count: number): string {
  return text.split('\n').slice(-count).join('\n');
}

export async function screenOf(context: TerminalContext, row: Row, history?: number): Promise<Screen> {
  const view = await look(context, row, history);
  if (view) return tidy(view);
  const kept = await context.db.selectFrom('terminals').select('screen').where('id', '=', row.id).executeTakeFirst();
  const screen: Screen = kept?.screen ? JSON.parse(kept.screen) : { content: '', ...SIZE };
  return { ...screen, content: lastLines(screen.content, screen.rows + (history ?? 0)) };
}

/** For when tmux can no longer be asked. With `owner`, only while that server has the terminal's lease. */
export async function keepScreen(context: TerminalContext, row: Row, owner?: string): Promise<void> {
  const view = await look(context, row, LIMITS.scrollbackLines);
  const terminal = context.db.updateTable('terminals').where('id', '=', row.id);
  const fenced = owner === undefined ? terminal : terminal.where('lease_owner', '=', owner);
  if (view) await fenced.set({ screen: JSON.stringify(tidy(view)) }).execute();
}

/** What the monitor route gives, and a notification carries. */
export async function monitorOf(context: TerminalContext, row: Row): Promise<Monitor> {
  const { name, status, duration, exit_code, result, error } = presentTerminal(row, context.clock.now());
  const { content } = await screenOf(context, row, OUTPUT_LINES);
  return { name, status, duration, output: lastLines(content, OUTPUT_LINES), exit_code, result, error };
}
