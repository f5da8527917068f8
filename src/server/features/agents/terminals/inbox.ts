import { type Report, terminalReplies } from '../../../../protocol/terminals.js';
import { inBackground, pause } from '../../../platform/util/async.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { quoted } from '../../../sandbox/execs/box-client.js';
import { collectResult } from '../../../sandbox/execs/buffered.js';
import { readExec } from '../../../sandbox/execs/rows.js';
import type { TerminalContext } from './context.js';
import { execIdOf, type Row } from './rows.js';

const RETRY_MS = 500;
/** A box that reports faster than this many can be stored is made to wait. */
const HELD_REPORTS = 8;

/** What has come from a terminal's box, and is not yet in its row. Each arrival rings the bell. */
export class Inbox {
  readonly #closed = new AbortController();
  #reports: Report[] = [];
  /** Why nothing more will come. */
  loss: string | undefined;

  constructor(context: TerminalContext, row: Row, signal: AbortSignal) {
    const host = { log: context.log, signal: this.#closed.signal };
    signal.addEventListener('abort', () => this.close(), { once: true, signal: host.signal });
    inBackground(host, "hearing a terminal's reports", this.#receive(context, row));
    inBackground(host, "watching a terminal's command", this.#awaitLoss(context, row));
  }

  after(heard: number): Report | undefined {
    this.#reports = this.#reports.filter(({ seq }) => seq > heard);
    return this.#reports[0];
  }

  close(): void {
    this.#closed.abort();
  }

  async #receive({ db, boxes, bell }: TerminalContext, { id, box_id, heard }: Row): Promise<void> {
    const { signal } = this.#closed;
    for (let after = heard; !this.loss; await pause(RETRY_MS, signal)) {
      try {
        using conversation = await boxes
          .guestOf(await readBox(db, box_id))
          .open('terminal.watch', { id, after }, signal);
        for (;;) {
          const report = await conversation.expect(terminalReplies.report);
          after = report.seq;
          this.#reports.push(report);
          bell.ring(id);
          while (this.#reports.length >= HELD_REPORTS) await pause(10, signal);
        }
      } catch {
        // If the box is gone for good, the command's end says so.
      }
    }
  }

  async #awaitLoss({ db, execs, bell }: TerminalContext, row: Row): Promise<void> {
    const { signal } = this.#closed;
    const ended = await execs.wait(await readExec(db, execIdOf(row)), signal);
    const said = ended.exit_code === null ? '' : (await collectResult(execs, ended, 'utf8', signal)).stderr;
    this.loss = `${ended.message ?? 'Its tmux has ended.'}${quoted(said)}`;
    bell.ring(row.id);
  }
}
