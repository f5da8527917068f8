import { closeSync, constants, openSync } from 'node:fs';
import type { TerminalSize } from '../api/execs.js';
import type { Owner } from '../protocol/place.js';
import { Descriptor } from './descriptor.js';
import { giveTo, O_CLOEXEC, setTerminalSize, unlockTerminal } from './libc.js';
import type { Output } from './output.js';
import { readBuffer, type Stdio } from './stdio.js';

const END_OF_FILE = 0x04;
const NEWLINE = 0x0a;
const TTY_GROUP = 5;
/** More reads than a terminal's buffer can fill, yet a bound for a process left behind that keeps writing. */
const LAST_READS = 256;

export function openTerminal(output: Output, owner: Owner, size: TerminalSize): Stdio {
  const flags = constants.O_RDWR | constants.O_NOCTTY | O_CLOEXEC;
  const master = new Descriptor(openSync('/dev/ptmx', flags));
  // Held until the drain, so that the terminal does not hang up while it has bytes to read.
  const slave = openSync(unlockTerminal(master.fd), flags);
  giveTo(slave, owner.uid, TTY_GROUP);
  setTerminalSize(master.fd, size);
  master.readAll(readBuffer, (bytes) => output.append('stdout', bytes));
  let lastByte = NEWLINE;

  function write(bytes: Uint8Array): Promise<boolean> {
    lastByte = bytes.at(-1) ?? lastByte;
    return master.write(bytes);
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
      if (!master.closed) setTerminalSize(master.fd, newSize);
    },
    async drain() {
      master.readRest(readBuffer, LAST_READS, (bytes) => output.append('stdout', bytes));
      master.close();
      closeSync(slave);
    },
  };
}
