import type { DataFrame, StreamName } from '../protocol/frames.js';
import { memoryRing, type Ring } from './ring.js';

export interface SpoolOptions {
  memoryBytes: number;
  /** Where output goes once it outgrows memory. */
  spill(): Ring;
  /** How much is kept in memory once the spill cannot be written. */
  fallbackBytes: number;
  maxSwitches: number;
}

/** A ring, and the offset of the first byte that was written to it. */
interface Segment {
  ring: Ring;
  origin: number;
}

/** How much of the spool may be unread. The rest is history, to resend bytes that a cut connection lost. */
const UNREAD_SHARE = 1 / 8;

/** The newest output of one command: both streams, in order, under one offset. */
export class Spool {
  readonly #options: SpoolOptions;
  #current: Segment;
  /** What had been written when the disk failed. It stays readable until the current ring wraps. */
  #previous: Segment | undefined;
  #spilled = false;
  /** The offsets at which the stream changes. With `#firstStream`, they give the stream of every byte. */
  #switches: number[] = [];
  #firstStream: StreamName = 'stdout';
  #start = 0;
  #end = 0;

  constructor(options: SpoolOptions) {
    this.#options = options;
    this.#current = { ring: memoryRing(options.memoryBytes), origin: 0 };
  }

  /** The offset of the oldest byte that is kept. */
  get start(): number {
    return this.#start;
  }

  get end(): number {
    return this.#end;
  }

  get memoryBytes(): number {
    return this.#current.ring.memoryBytes + (this.#previous?.ring.memoryBytes ?? 0);
  }

  append(stream: StreamName, bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    if (stream !== this.#streamAfter(this.#switches.length)) this.#switches.push(this.#end);
    try {
      if (!this.#spilled && this.#end + bytes.length > this.#current.ring.capacity) this.#spill();
      this.#write(bytes);
    } catch {
      // The disk is full. Output goes on in memory, where back-pressure protects what has not been read.
      this.#previous = this.#current;
      this.#current = { ring: memoryRing(this.#options.fallbackBytes), origin: this.#end };
      this.#write(bytes);
    }
    this.#end += bytes.length;
    if (this.#switches.length > this.#options.maxSwitches) this.#dropOldestSwitches();
    if (this.#start >= this.#current.origin) this.#closePrevious();
  }

  /** The next run of one stream. `offset` must be at least `start`, and below `end`. It may be a view of `into`. */
  read(offset: number, maxBytes: number, into?: Uint8Array): DataFrame {
    const previous = offset < this.#current.origin ? this.#previous : undefined;
    const { ring, origin } = previous ?? this.#current;
    const passed = this.#switchesUpTo(offset);
    const until = Math.min(this.#switches[passed] ?? this.#end, previous ? this.#current.origin : this.#end);
    const position = (offset - origin) % ring.capacity;
    const length = Math.min(maxBytes, until - offset, ring.capacity - position);
    return { kind: this.#streamAfter(passed), data: ring.read(position, length, into) };
  }

  /** Above 1, the writer should wait for a reader that is at `offset`. */
  lag(offset: number): number {
    const { ring, origin } = this.#current;
    const bytes = this.#spilled ? (this.#end - Math.max(offset, origin)) / ring.capacity : 0;
    const switches = (this.#switches.length - this.#switchesUpTo(offset)) / this.#options.maxSwitches;
    return Math.max(bytes, switches) / UNREAD_SHARE;
  }

  close(): void {
    this.#closePrevious();
    this.#current.ring.close();
  }

  #closePrevious(): void {
    this.#previous?.ring.close();
    this.#previous = undefined;
  }

  #spill(): void {
    this.#spilled = true;
    const ring = this.#options.spill();
    try {
      ring.write(0, this.#current.ring.read(0, this.#end));
    } catch (error) {
      ring.close();
      throw error;
    }
    this.#current.ring.close();
    this.#current = { ring, origin: 0 };
  }

  #write(bytes: Uint8Array): void {
    const { ring, origin } = this.#current;
    // `start` moves first, since a write that fails half way has already replaced the oldest bytes.
    const oldest = this.#end + bytes.length - ring.capacity;
    if (oldest > origin) this.#start = Math.max(this.#start, oldest);
    for (let at = 0; at < bytes.length; ) {
      const position = (this.#end + at - origin) % ring.capacity;
      const part = bytes.subarray(at, at + ring.capacity - position);
      ring.write(position, part);
      at += part.length;
    }
  }

  #dropOldestSwitches(): void {
    const dropped = this.#switches.splice(0, Math.ceil(this.#switches.length / 4));
    this.#firstStream = this.#streamAfter(dropped.length);
    this.#start = Math.max(this.#start, dropped.at(-1) ?? 0);
  }

  #streamAfter(switches: number): StreamName {
    if (switches % 2 === 0) return this.#firstStream;
    return this.#firstStream === 'stdout' ? 'stderr' : 'stdout';
  }

  #switchesUpTo(offset: number): number {
    let low = 0;
    let high = this.#switches.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#switches[middle] ?? 0) <= offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
