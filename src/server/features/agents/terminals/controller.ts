import { messageOf, SandpenError } from '../../../../api/errors.js';
import { type Report, terminalReplies } from '../../../../protocol/terminals.js';
import type { Database } from '../../../platform/database/schema.js';
import type { TerminalRow } from '../../../platform/database/terminal-tables.js';
import { NO_LEASE } from '../../../platform/leases.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { PROGRAMS } from '../adapters/index.js';
import type { Ending, Tasks, Typing } from '../adapters/program.js';
import type { TerminalContext } from './context.js';
import { finishKill } from './ending.js';
import { Inbox } from './inbox.js';
import { launch, REPORTS } from './launch.js';
import * as machine from './progress.js';
import { nextTask, presentTerminal, progressOf, type Row, readTerminal, storeChange } from './rows.js';
import { keepScreen, look, monitorOf } from './screens.js';

/** The screen is looked at often just after a change, and seldom during long work. */
const POLL_MS = { soon: 150, later: 1000, soonFor: 10_000 };

/** Does all that one terminal needs, a step at a time. Each step starts from its row, so any server can take over. */
export class TerminalController {
  readonly #context: TerminalContext;
  readonly #signal: AbortSignal;
  #inbox: Inbox | undefined;
  #hold: Disposable | undefined;

  constructor(context: TerminalContext, signal: AbortSignal) {
    this.#context = context;
    this.#signal = signal;
  }

  /** Returns once the program has exited, the terminal is gone, or another server has taken it over. */
  async attend(id: string): Promise<void> {
    const { db, bell, serverId } = this.#context;
    using listener = bell.listen(id, this.#signal);
    try {
      for (let row = await readTerminal(db, id); row; row = await readTerminal(db, id)) {
        if (row.lease_owner !== serverId) return;
        if (row.killed_at !== null) return await finishKill(this.#context, row, this.#signal);
        if (progressOf(row).phase === 'exited') return;
        this.#holdWhileWorking(row);
        await listener.wait(await this.#step(row));
      }
    } finally {
      this.#inbox?.close();
      this.#hold?.[Symbol.dispose]();
    }
  }

  #holdWhileWorking(row: Row): void {
    const { boxes, clock } = this.#context;
    const working = presentTerminal(row, clock.now()).status === 'running';
    if (!working) this.#hold?.[Symbol.dispose]();
    this.#hold = working ? (this.#hold ?? boxes.hold(row.box_id)) : undefined;
  }

  /** Returns when to look again, unless the bell rings first. Storing a change rings it. */
  async #step(row: Row): Promise<number | undefined> {
    if (row.launch) return void (await this.#launch(row, row.launch));
    this.#inbox ??= new Inbox(this.#context, row, this.#signal);
    const [{ tasks }, progress] = [PROGRAMS[row.type], progressOf(row)];
    const report = this.#inbox.after(row.heard);

    if (this.#inbox.loss && !report) await this.#exit(row, { exit_code: null, error: this.#inbox.loss });
    else if (progress.move && tasks && !this.#inbox.loss) return this.#move(row, progress.move, tasks);
    else if (report) await this.#hear(row, report);
    else return this.#consider(row, progress);
    return undefined;
  }

  async #launch(row: Row, plan: string): Promise<void> {
    try {
      await launch(this.#context, row, JSON.parse(plan), this.#signal);
    } catch (error) {
      if (!(error instanceof SandpenError) || this.#signal.aborted) throw error;
      return this.#exit(row, { exit_code: null, error: `The terminal could not start. ${messageOf(error)}` });
    }
    await storeChange(this.#context, { ...row, owner: this.#context.serverId }, { launch: null });
  }

  async #hear(row: Row, { seq: heard, name, text }: Report): Promise<void> {
    const [{ tasks, program }, progress, now] = [PROGRAMS[row.type], progressOf(row), this.#context.clock.now()];
    if (name === REPORTS.lost) return this.#exit(row, { exit_code: null, error: 'Its tmux was ended.' });
    if (name === REPORTS.exited) {
      const exit_code = Number(text) & 0xff;
      return this.#exit(row, { exit_code, error: exit_code ? `${program} exited with ${exit_code}.` : null });
    }
    const sign = tasks?.hear(name, text);
    await this.#store(row, sign ? machine.afterSign(progress, sign, isWatched(tasks), now) : progress, { heard });
  }

  async #exit(row: Row, ending: Omit<Ending, 'result'>): Promise<void> {
    const undone = row.queued > 0 && `${row.queued} ${row.queued > 1 ? 'tasks were' : 'task was'} never started.`;
    const error = [ending.error, undone].filter(Boolean).join(' ') || null;
    await keepScreen(this.#context, row, this.#context.serverId);
    const progress = machine.afterExit(progressOf(row), { ...ending, error }, this.#context.clock.now());
    await this.#store(row, progress, { ...NO_LEASE, launch: null, queued: 0 });
  }

  async #consider(row: Row, earlier: machine.Progress): Promise<number | undefined> {
    const { db, clock } = this.#context;
    const [{ tasks }, next] = [PROGRAMS[row.type], await nextTask(db, row)];
    const polls = machine.needsPolling(earlier, isWatched(tasks), next);
    const view = polls && isWatched(tasks) ? await look(this.#context, row) : undefined;
    if (polls && isWatched(tasks) && !view)
      return clock.now() - earlier.since < POLL_MS.soonFor ? POLL_MS.soon : POLL_MS.later;
    // A report that came meanwhile is newer than what was seen.
    if (this.#inbox?.after(row.heard)) return 0;

    // A program with no tasks is ready once it shows anything.
    const [sight, now] = [view && (tasks?.see?.(view) ?? (view.content.trim() ? 'prompt' : 'unknown')), clock.now()];
    const progress = machine.withMove(sight ? machine.afterSight(earlier, sight, now) : earlier, sight, next, now);
    if (progress.move?.is === 'offer') await this.#setTaken(row, progress, progress.move.task, 1);
    else if (JSON.stringify(progress) !== row.progress) await this.#store(row, progress);
    if (!polls) return undefined;
    return now - progress.since < POLL_MS.soonFor || progress.quietSince ? POLL_MS.soon : POLL_MS.later;
  }

  async #move(row: Row, move: NonNullable<machine.Progress['move']>, tasks: Tasks): Promise<number | undefined> {
    const { db, boxes, clock } = this.#context;
    const box = await readBox(db, row.box_id);
    if (box.state !== 'running') return POLL_MS.later;
    const request = { id: row.id, token: move.token, ...(await this.#typingFor(row, move, tasks)) };
    const answer = await boxes
      .guestOf(box)
      .ask('terminal.type', request, terminalReplies.typed, this.#signal)
      .catch((error) => {
        // Either tmux is gone, and its report of that is on the way, or the prompt is. Any other failure leaves the move
        // to be made again.
        if (error instanceof SandpenError && /wrong_state|invalid_request/.test(error.code)) return { typed: false };
        throw error;
      });

    const progress = { ...progressOf(row), move: null };
    if (answer.typed || move.is !== 'offer') await this.#store(row, progress);
    else await this.#setTaken(row, machine.afterRefusal(progress, isWatched(tasks), clock.now()), move.task, 0);
    return undefined;
  }

  async #typingFor(row: Row, move: machine.Move, { offer, interrupt }: Tasks): Promise<Typing & { heard?: number }> {
    const { heard } = row;
    switch (move.is) {
      case 'offer': {
        const task = this.#context.db.selectFrom('terminal_tasks').select('text').where('id', '=', move.task);
        return { ...offer((await task.executeTakeFirstOrThrow()).text), heard };
      }
      case 'interrupt':
        return interrupt[(progressOf(row).tries - 1) % interrupt.length] ?? { strokes: [] };
      case 'submit':
        return { strokes: [{ keys: ['Enter'] }], heard };
      case 'wipe':
        return { strokes: [{ keys: ['C-c'] }], heard };
    }
  }

  #setTaken(row: Row, progress: machine.Progress, task: string, taken: 0 | 1): Promise<void> {
    return this.#store(row, progress, { queued: row.queued + (taken ? -1 : 1) }, (trx) =>
      trx.updateTable('terminal_tasks').set({ taken }).where('id', '=', task).execute(),
    );
  }

  /** An ending and its notification are stored together. If another change came first, the next step starts over. */
  async #store(
    row: Row,
    progress: machine.Progress,
    columns: Partial<TerminalRow> = {},
    inTransaction?: (trx: Database) => Promise<unknown>,
  ): Promise<void> {
    const { notifications, serverId } = this.#context;
    const changes = { ...columns, progress: JSON.stringify(progress) };
    const address = progress.endings > progressOf(row).endings ? row.notify : null;
    // It tells of the task that has ended, whatever waits behind it.
    const monitor = address && (await monitorOf(this.#context, { ...row, ...changes, queued: 0 }));
    await storeChange(this.#context, { ...row, owner: serverId }, changes, async (trx) => {
      await inTransaction?.(trx);
      if (address && monitor) await notifications.add(trx, row, JSON.parse(address), monitor);
    });
    if (monitor) notifications.sendSoon();
  }
}

function isWatched(tasks: Tasks | undefined): boolean {
  return !tasks || tasks.see !== undefined;
}
