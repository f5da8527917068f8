import { SandpenError } from '../../../../api/errors.js';
import type { Terminal } from '../../../../api/terminals.js';
import type { Actor } from '../../../platform/calls.js';
import { timeOf } from '../../../platform/core.js';
import type { Database } from '../../../platform/database/schema.js';
import type { TerminalRow } from '../../../platform/database/terminal-tables.js';
import type { Target } from '../../../sandbox/boxes/target.js';
import type { TerminalContext } from './context.js';
import { type Next, type Progress, statusOf } from './progress.js';

const TITLE_LENGTH = 120;
const LOOK_AGAIN_MS = 200;
/** All but `screen`, which is large. */
const COLUMNS = [
  ...(['id', 'org_id', 'name', 'type', 'workspace', 'workdir', 'box_id', 'credential', 'notify', 'launch'] as const),
  ...(['progress', 'heard', 'queued', 'version', 'lease_owner', 'lease_until', 'created_at', 'killed_at'] as const),
];

export type Row = Omit<TerminalRow, 'screen'>;

export function progressOf({ progress }: Row): Progress {
  return JSON.parse(progress);
}

/** The command under which its tmux runs, and so all that it starts. */
export function execIdOf({ id }: Row): string {
  return `e${id.slice(1)}`;
}

export function targetOf({ boxes }: TerminalContext, actor: Actor, { box_id, workdir }: Row): Target {
  return { box_id, session_id: null, cwd: workdir, awake: () => boxes.awake(actor, box_id) };
}

export function liveTerminals(db: Database) {
  return db.selectFrom('terminals').select(COLUMNS).where('killed_at', 'is', null);
}

/** Finds one that is being killed too. */
export function readTerminal(db: Database, id: string): Promise<Row | undefined> {
  return db.selectFrom('terminals').select(COLUMNS).where('id', '=', id).executeTakeFirst();
}

function missing(ref: string): SandpenError {
  const message = `There is no terminal ${JSON.stringify(ref)}.`;
  return new SandpenError('not_found', message, 'See the terminals: sandpen terminal list');
}

export async function findTerminal(db: Database, org_id: string, ref: string): Promise<Row> {
  const named = (column: 'id' | 'name') =>
    liveTerminals(db).where('org_id', '=', org_id).where(column, '=', ref).executeTakeFirst();
  const row = (await named('name')) ?? (await named('id'));
  if (!row) throw missing(ref);
  return row;
}

/** Returns the terminal once `isOver` says so, or after `ms`. */
export async function watchTerminal(
  { db, bell }: TerminalContext,
  { id, name }: Row,
  { ms, signal }: { ms: number; signal: AbortSignal },
  isOver: (row: Row) => boolean,
): Promise<Row> {
  using listener = bell.listen(id, signal);
  for (const deadline = performance.now() + ms; ; await listener.wait(LOOK_AGAIN_MS)) {
    const row = await readTerminal(db, id);
    if (row?.killed_at !== null) throw missing(name);
    if (isOver(row) || performance.now() >= deadline) return row;
  }
}

/**
 * Returns whether the row was still as given. Only then is `inTransaction` run. Taking a lease leaves the version as it is,
 * so an attendant's change needs `owner` too: its server's id, which must still be on the lease.
 */
export async function storeChange(
  { db, bell }: TerminalContext,
  { id, version, owner }: Row & { owner?: string },
  columns: Partial<TerminalRow>,
  inTransaction?: (trx: Database) => Promise<unknown>,
): Promise<boolean> {
  const changed = await db.transaction().execute(async (trx) => {
    const update = trx.updateTable('terminals').set({ ...columns, version: version + 1 });
    const unchanged = update.where('id', '=', id).where('version', '=', version);
    const fenced = owner === undefined ? unchanged : unchanged.where('lease_owner', '=', owner);
    const found = await fenced.returning('id').executeTakeFirst();
    if (found) await inTransaction?.(trx);
    return found !== undefined;
  });
  bell.ring(id);
  return changed;
}

/** Fit for a table cell, and for either database. */
export function titleOf(task: string): string {
  const [line = ''] = task
    .trim()
    .slice(0, TITLE_LENGTH)
    .split(/[\r\n]/);
  return line.replace(/[\p{Cc}\p{Cs}]/gu, ' ');
}

export async function nextTask(db: Database, { id, queued }: Row): Promise<Next | undefined> {
  if (queued === 0) return undefined;
  const inLine = db.selectFrom('terminal_tasks').selectAll().where('terminal_id', '=', id).where('taken', '=', 0);
  const task = await inLine.orderBy('urgent', 'desc').orderBy('id').limit(1).executeTakeFirst();
  return task && { id: task.id, title: titleOf(task.text), urgent: task.urgent === 1 };
}

export function presentTerminal(row: Row, now: number): Terminal {
  const { id, name, type, workspace, workdir, box_id, queued } = row;
  const progress = progressOf(row);
  const status = statusOf(progress, queued, now);
  const ending = status === 'done' || status === 'error' ? progress.ending : null;
  return {
    ...{ id, name, type, workspace, workdir, box_id, status, queued },
    title: progress.title,
    duration: Math.max(0, (progress.endedAt ?? now) - progress.startedAt) / 1000,
    result: ending?.result ?? null,
    error: ending?.error ?? null,
    exited: progress.phase === 'exited',
    exit_code: ending?.exit_code ?? null,
    created_at: timeOf(row.created_at),
  };
}
