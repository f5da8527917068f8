import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import type { TerminalSize } from '../../api/execs.js';
import { MiB } from '../../api/limits.js';
import type { Signal } from '../../api/states.js';
import type { Command } from '../../sdk/command.js';
import { note } from '../print.js';

/** This many presses of Ctrl+C send SIGKILL, for a command that ignores SIGINT. */
const PRESSES_TO_KILL = 3;
const RETRY_MS = 250;

export function terminalSize(): TerminalSize {
  return { cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

function complain(error: unknown): void {
  if (!hasCode(error, 'not_found')) note(`sandpen: ${messageOf(error)}`);
}

/** Retries while the session is paused, since the server then refuses input and signals for a running command. */
async function whenAwake<Result>(send: () => Promise<Result>): Promise<Result> {
  let told = false;
  for (;;) {
    try {
      return await send();
    } catch (error) {
      if (!(error instanceof SandpenError) || error.code !== 'wrong_state') throw error;
      if (!told) note(`sandpen: waiting. ${error.message} ${error.hint}`);
      told = true;
      await sleep(RETRY_MS);
    }
  }
}

/** Forwards this process's signals to the command, including those that arrive before it has started. */
export function forwardSignals(starting: Promise<Command>, names: Signal[]): Disposable {
  let interrupts = 0;
  const forward = (name: Signal) => {
    const kills = name === 'SIGINT' && ++interrupts >= PRESSES_TO_KILL;
    // If even SIGKILL has not ended it, the server must be unreachable, so give up.
    if (interrupts > PRESSES_TO_KILL) process.exit(130);
    starting.then(
      (command) => whenAwake(() => command.signal(kills ? 'SIGKILL' : name)).catch(complain),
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

/** Batches the input that arrives while a request is in flight into the next request. */
function inputOf(command: Command): Writable {
  return new Writable({
    highWaterMark: 4 * MiB,
    writev(chunks, done) {
      // If the command has closed its stdin, `done` is never called, and back-pressure stops the reading of ours.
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
