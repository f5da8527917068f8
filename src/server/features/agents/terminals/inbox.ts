import { type Report, terminalReplies } from '../../../../protocol/terminals.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import { inBackground, pause, untilAborted } from '../../../platform/util/async.js';
import { boxTopic, readBox } from '../../../sandbox/boxes/rows.js';
import { quoted } from '../../../sandbox/execs/box-client.js';
import { collectResult } from '../../../sandbox/execs/buffered.js';
import { readExec } from '../../../sandbox/execs/rows.js';
import type { TerminalContext } from './context.js';
import { execIdOf, type Row } from './rows.js';

const RETRY_MS = 500;
/** Back-pressure: with this many reports not yet stored, the inbox stops reading from the box. */
const MAX_REPORTS = 8;

type Context = Pick<TerminalContext, 'db' | 'log' | 'boxes' | 'execs' | 'notifier'>;

export const inboxTopic = (id: string): string => `terminal-inbox:${id}`;

/** The reports that have come from a terminal's box, and are not yet in its row. Each arrival notifies `inboxTopic`. */
export class Inbox implements Disposable {
  readonly #closed = new AbortController();
  #reports: Report[] = [];
  #onTaken = () => {};
  /** Why no more reports will come. */
  endReason: string | undefined;

  constructor(context: Context, row: Row) {
    const host = { log: context.log, signal: this.#closed.signal };
    inBackground(host, "receiving a terminal's reports", this.#receive(context, row));
    inBackground(host, "watching a terminal's command", this.#awaitEnd(context, row));
  }

  /** Drops the reports up to the number `stored`, and returns the next. */
  after(stored: number): Report | undefined {
    this.#reports = this.#reports.filter(({ seq }) => seq > stored);
    this.#onTaken();
    return this.#reports[0];
  }

  [Symbol.dispose](): void {
    this.#closed.abort();
  }

  async #receive({ db, boxes, notifier }: Context, { id, box_id, heard }: Row): Promise<void> {
    const { signal } = this.#closed;
    const isRunning = ({ state }: BoxRow) => state === 'running';
    for (let after = heard; !this.endReason; await pause(RETRY_MS, signal)) {
      try {
        const box = await notifier.until([boxTopic(box_id)], () => readBox(db, box_id), isRunning, { signal });
        using call = await boxes.guestOf(box).open('terminal.watch', { id, after }, signal);
        for (;;) {
          const report = await call.expect(terminalReplies.report);
          after = report.seq;
          this.#reports.push(report);
          await notifier.notify(db, inboxTopic(id));
          while (this.#reports.length >= MAX_REPORTS)
            await untilAborted(new Promise<void>((resolve) => (this.#onTaken = resolve)), signal);
        }
      } catch {
        // Connect again. If the box is gone for good, `#awaitEnd` finds that out.
      }
    }
  }

  async #awaitEnd({ db, execs, notifier }: Context, row: Row): Promise<void> {
    const { signal } = this.#closed;
    const ended = await execs.wait(await readExec(db, execIdOf(row)), signal);
    const stderr = ended.exit_code === null ? '' : (await collectResult(execs, ended, 'utf8', signal)).stderr;
    this.endReason = `${ended.message ?? 'Its tmux has ended.'}${quoted(stderr)}`;
    await notifier.notify(db, inboxTopic(row.id));
  }
}
