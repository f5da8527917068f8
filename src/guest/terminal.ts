import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ReadStream } from 'node:tty';
import { hasCode } from '../api/errors.js';
import type { TerminalSize } from '../api/execs.js';
import type { Owner } from '../protocol/place.js';
import { attempt } from './attempt.js';
import { giveTo, setTerminalSize, unlockTerminal } from './libc.js';
import type { Output } from './output.js';
import { readBuffer, readInto, type Stdio } from './stdio.js';

const END_OF_FILE = 0x04;
const NEWLINE = 0x0a;
const TTY_GROUP = 5;
/** More reads than a terminal's buffer can fill, yet a bound for a process left behind that keeps writing. */
const DRAIN_READS = 256;

export function openTerminal(output: Output, owner: Owner, size: TerminalSize): Stdio {
  const { O_RDWR, O_NOCTTY, O_NONBLOCK } = constants;
  const master = openSync('/dev/ptmx', O_RDWR | O_NOCTTY | O_NONBLOCK);
  // Held until the drain: on a hang-up, libuv reports the end while there are still bytes to read.
  const slave = openSync(unlockTerminal(master), O_RDWR | O_NOCTTY);
  giveTo(slave, owner.uid, TTY_GROUP);
  setTerminalSize(master, size);

  const reader = new ReadStream(master, readInto(output, 'stdout') as object).on('error', () => {}).resume();
  output.onWritable = () => reader.resume();
  let lastByte = NEWLINE;
  let writing = Promise.resolve(true);

  // libuv's writes to a master would block the whole guest while the command does not read.
  async function writeAll(bytes: Uint8Array): Promise<boolean> {
    for (let at = 0; at < bytes.length; ) {
      if (reader.destroyed) return false;
      try {
        at += writeSync(master, bytes, at);
      } catch (error) {
        if (!hasCode(error, 'EAGAIN')) return false;
        await sleep(2);
      }
    }
    return true;
  }

  function write(bytes: Uint8Array): Promise<boolean> {
    lastByte = bytes.at(-1) ?? lastByte;
    writing = writing.then(() => writeAll(bytes));
    return writing;
  }

  return {
    child: [slave, slave, slave],
    spawned() {},
    write,
    async closeInput() {
      // In the middle of a line, the first Ctrl+D only sends the line.
      await write(lastByte === NEWLINE ? Uint8Array.of(END_OF_FILE) : Uint8Array.of(END_OF_FILE, END_OF_FILE));
    },
    resize(newSize) {
      if (!reader.destroyed) setTerminalSize(master, newSize);
    },
    async drain() {
      // A read throws once nothing is left.
      attempt(() => {
        for (let reads = 0; reads < DRAIN_READS && !reader.destroyed; reads++)
          output.append('stdout', readBuffer.subarray(0, readSync(master, readBuffer)));
      });
      reader.destroy();
      closeSync(slave);
    },
  };
}
