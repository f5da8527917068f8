import { KiB } from '../../api/limits.js';
import { READ_BYTES } from './sockets.js';

/** A short reply is not worth a buffer of its own. */
const BYTES_BEFORE_REUSE = 64 * KiB;

/** Copies of what has arrived of a reply's body, until its reader takes them. */
export class UnreadBytes {
  readonly #transient: boolean;
  readonly #chunks: Buffer[] = [];
  /** Since the reader last caught up. */
  #added = 0;
  /** For a transient reader. New memory for each chunk costs page faults and collections, which outweigh the copying. */
  #reused: Buffer | undefined;

  constructor(transient: boolean) {
    this.#transient = transient;
  }

  /** The socket must then be paused until the reader has caught up, which puts back-pressure on the server. */
  get isFull(): boolean {
    return this.#added >= READ_BYTES;
  }

  add(bytes: Buffer): void {
    const start = this.#added;
    this.#added += bytes.length;
    if (this.#transient && this.#added >= BYTES_BEFORE_REUSE) this.#reused ??= Buffer.allocUnsafeSlow(2 * READ_BYTES);
    const room = this.#reused?.subarray(start, this.#added);
    if (room?.length === bytes.length) {
      room.set(bytes);
      this.#chunks.push(room);
    } else this.#chunks.push(Buffer.from(bytes));
  }

  next(): Buffer | undefined {
    const chunk = this.#chunks.shift();
    if (!chunk) this.#added = 0;
    return chunk;
  }
}
