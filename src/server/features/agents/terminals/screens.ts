import type { Monitor } from '../../../../api/dispatch.js';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import type { Screen } from '../../../../api/terminals.js';
import { terminalReplies, type View } from '../../../../protocol/terminals.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { withDeadline } from '../../../sandbox/execs/deadline.js';
import type { TerminalContext } from './context.js';
import { presentTerminal, type Row } from './rows.js';

export const SIZE = { cols: 120, rows: 40 };
const OUTPUT_LINES = 20;
/** The box may be paused in the middle of a capture, and would then never answer. */
const CAPTURE_MS = 10_000;

type Context = Pick<TerminalContext, 'db' | 'boxes' | 'jobs' | 'clock' | 'signal'>;

/** Returns nothing if the box sleeps or tmux is gone. It wakes no box, and does not count as use. */
export async function capture({ boxes, signal }: Context, box: BoxRow, row: Row, history?: number) {
  if (box.state !== 'running' || box.deleted_at !== null) return undefined;
  try {
    return await withDeadline({ ms: CAPTURE_MS, message: 'The box does not answer.', signal }, (bounded) =>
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

export async function screenOf(context: Context, row: Row, history?: number): Promise<Screen> {
  const view = await capture(context, await readBox(context.db, row.box_id), row, history);
  if (view) return tidy(view);
  const kept = await context.db.selectFrom('terminals').select('screen').where('id', '=', row.id).executeTakeFirst();
  const screen: Screen = kept?.screen ? JSON.parse(kept.screen) : { content: '', ...SIZE };
  return { ...screen, content: lastLines(screen.content, screen.rows + (history ?? 0)) };
}

/** Stores the screen, for when tmux can no longer be asked. With `fenced`, only while this server has the lease. */
export async function saveScreen(context: Context, box: BoxRow, row: Row, { fenced = false } = {}): Promise<void> {
  const { db, jobs } = context;
  const view = await capture(context, box, row, LIMITS.scrollbackLines);
  const update = fenced ? jobs('terminals').fenced(db, row.id) : db.updateTable('terminals').where('id', '=', row.id);
  if (view) await update.set({ screen: JSON.stringify(tidy(view)) }).execute();
}

/** The reply of the monitor route, and the body of a webhook. */
export async function monitorOf(context: Context, row: Row): Promise<Monitor> {
  const { name, status, duration, exit_code, result, error } = presentTerminal(row, context.clock.now());
  const { content } = await screenOf(context, row, OUTPUT_LINES);
  return { name, status, duration, output: lastLines(content, OUTPUT_LINES), exit_code, result, error };
}
