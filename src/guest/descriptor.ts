import { closeSync } from 'node:fs';
import { noteBytes } from './heap.js';
import { bind, fcntl, lastError, O_NONBLOCK } from './libc.js';

// Bun's event loop can wait on a pipe only through a stream, which reads ahead and allocates for every read. So the
// kernel is asked for a SIGIO when a descriptor that is waited on changes, and poll(2) then says which one did.

const F_SETFL = 4;
const F_SETOWN = 8;
const O_ASYNC = 0o20000;
const POLLIN = 0x1;
const POLLOUT = 0x4;

const read = bind('read', 'int', 'ptr', 'usize');
const write = bind('write', 'int', 'ptr', 'usize');
const poll = bind('poll', 'ptr', 'usize', 'int');

const nextTurn = () => new Promise<void>((resolve) => setImmediate(resolve));
const mustWait = () => ['EAGAIN', 'EINTR'].includes(lastError());

/** The guest's end of a pipe or a terminal. No call on it blocks. */
export class Descriptor {
  static readonly #waiting = new Set<Descriptor>();
  static #checkIsDue = false;

  static {
    process.on('SIGIO', Descriptor.#checkSoon);
  }

  readonly fd: number;
  #closed = false;
  #wakeReader: (() => void) | undefined;
  #wakeWriter: (() => void) | undefined;
  #writing = Promise.resolve(true);

  constructor(fd: number) {
    this.fd = fd;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    fcntl(fd, F_SETOWN, process.pid);
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Reads to the end. `take` must copy what it keeps, and may return a promise to wait for before the next read. */
  async readAll(buffer: Uint8Array, take: (bytes: Uint8Array) => Promise<void> | undefined): Promise<void> {
    await this.#until('readable');
    for (let length = this.#read(buffer); length !== 0; length = this.#read(buffer)) {
      if (length === undefined) await this.#until('readable');
      else await (take(buffer.subarray(0, length)) ?? nextTurn());
    }
  }

  /** Reads what has come, without waiting, in at most that many reads. */
  readRest(buffer: Uint8Array, reads: number, take: (bytes: Uint8Array) => void): void {
    for (let left = reads; left > 0; left--) {
      const length = this.#read(buffer);
      if (!length) return;
      take(buffer.subarray(0, length));
    }
  }

  /** Writes after all that was given earlier. Resolves to false if the other end takes no more. */
  write(bytes: Uint8Array): Promise<boolean> {
    this.#writing = this.#writing.then(() => this.#writeAll(bytes));
    return this.#writing;
  }

  closeAfterWrites(): void {
    this.#writing.then(() => this.close());
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#wake();
    closeSync(this.fd);
  }

  /** How many bytes were read: 0 at the end, or after an error. Nothing, if none have come yet. */
  #read(into: Uint8Array): number | undefined {
    const length = this.#closed ? 0 : read(this.fd, into, into.length);
    if (length < 0) return mustWait() ? undefined : 0;
    noteBytes(length);
    return length;
  }

  async #writeAll(bytes: Uint8Array): Promise<boolean> {
    for (let at = 0; at < bytes.length; ) {
      if (this.#closed) return false;
      const written = write(this.fd, bytes.subarray(at), bytes.length - at);
      if (written >= 0) at += written;
      else if (mustWait()) await this.#until('writable');
      else return false;
    }
    return true;
  }

  #until(state: 'readable' | 'writable'): Promise<void> {
    return new Promise((resolve) => {
      if (this.#closed) return resolve();
      if (state === 'readable') this.#wakeReader = resolve;
      else this.#wakeWriter = resolve;
      Descriptor.#waiting.add(this);
      fcntl(this.fd, F_SETFL, O_NONBLOCK | O_ASYNC);
      // What happened before the kernel was asked sends no signal.
      Descriptor.#checkSoon();
    });
  }

  /** The signals stop until the next wait, since a busy command would send one for each write. */
  #wake(): void {
    if (!Descriptor.#waiting.delete(this)) return;
    fcntl(this.fd, F_SETFL, O_NONBLOCK);
    this.#wakeReader?.();
    this.#wakeWriter?.();
    this.#wakeReader = undefined;
    this.#wakeWriter = undefined;
  }

  static #checkSoon(): void {
    if (Descriptor.#checkIsDue) return;
    Descriptor.#checkIsDue = true;
    setImmediate(Descriptor.#check);
  }

  static #check(): void {
    Descriptor.#checkIsDue = false;
    const waiting = [...Descriptor.#waiting];
    if (waiting.length === 0) return;
    // Each `struct pollfd` is two words: the descriptor, and then the events asked for and those that came, 16 bits each.
    const table = new Int32Array(waiting.length * 2);
    waiting.forEach((each, at) => {
      table[at * 2] = each.fd;
      table[at * 2 + 1] = (each.#wakeReader ? POLLIN : 0) | (each.#wakeWriter ? POLLOUT : 0);
    });
    if (poll(table, waiting.length, 0) < 0) Descriptor.#checkSoon();
    waiting.forEach((each, at) => {
      if ((table[at * 2 + 1] ?? 0) >>> 16) each.#wake();
    });
  }
}
