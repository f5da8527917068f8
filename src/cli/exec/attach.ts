import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import type { TerminalSize } from '../../api/execs.js';
import { MiB } from '../../api/limits.js';
import type { Signal } from '../../api/states.js';
import type { Command } from '../../sdk/command.js';
import { note } from '../print.js';

/** Presses of Ctrl+C after which a command that ignores them is killed. */
const INSISTENCE = 3;
const RETRY_MS = 250;

export function terminalSize(): TerminalSize {
  return { cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

function complain(error: unknown): void {
  if (!hasCode(error, 'not_found')) note(`sandpen: ${messageOf(error)}`);
}

/** A paused session takes nothing until somebody resumes it. Once the command has ended, everything is taken. */
async function whenAwake<Result>(send: () => Promise<Result>): Promise<Result> {
  for (let told = false; ; told = true) {
    try {
      return await send();
    } catch (error) {
      if (!(error instanceof SandpenError) || error.code !== 'wrong_state') throw error;
      if (!told) note(`sandpen: waiting. ${error.message} ${error.hint}`);
      await sleep(RETRY_MS);
    }
  }
}

/** Passes our signals on, those that come before the command has started too. */
export function forwardSignals(starting: Promise<Command>, names: Signal[]): Disposable {
  let interrupts = 0;
  const forward = (name: Signal) => {
    const insisting = name === 'SIGINT' && ++interrupts >= INSISTENCE;
    // One press more, and the server must be out of reach.
    if (interrupts > INSISTENCE) process.exit(130);
    starting.then(
      (command) => whenAwake(() => command.signal(insisting ? 'SIGKILL' : name)).catch(complain),
      () => {},
    );
  };
  for (const name of names) process.on(name, forward);
  return {
    [Symbol.dispose]() {
      for (const name of names) process.off(name, forward);
    },
  };
}

/** What arrives while one request is on its way goes out together in the next. */
function inputOf(command: Command): Writable {
  return new Writable({
    highWaterMark: 4 * MiB,
    writev(chunks, done) {
      // Once the command takes no more, neither do we.
      const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
      whenAwake(() => command.write(bytes)).then((open) => open && done(), done);
    },
    final: (done) => whenAwake(() => command.closeStdin()).then(() => done(), done),
  });
}

/** Connects our stdin and, for a terminal, our keys and size. */
export function attachInput(command: Command, { stdin, tty }: { stdin: boolean; tty: boolean }): Disposable {
  const raw = tty && stdin && process.stdin.isTTY;
  const resize = () => command.resize(terminalSize()).catch(complain);
  if (raw) process.stdin.setRawMode(true);
  if (tty) process.stdout.on('resize', resize);

  if (stdin) process.stdin.on('error', complain).pipe(inputOf(command)).on('error', complain);
  else if (tty) command.closeStdin().catch(complain);

  return {
    [Symbol.dispose]() {
      if (raw) process.stdin.setRawMode(false);
      process.stdout.off('resize', resize);
    },
  };
}
