import type { DataFrame, StreamName } from '../wire/frames.js';
import { memoryRing, type Ring } from './ring.js';

export interface SpoolOptions {
  memoryBytes: number;
  /** Where output goes once it outgrows memory. */
  spill(): Ring;
  maxSwitches: number;
}

/** How much of the spool may be unread. The rest is history, for bytes that were sent but died on the way. */
const UNREAD_SHARE = 1 / 8;

/** The newest output of one command: both streams, in order, under one offset. */
export class Spool {
  readonly #options: SpoolOptions;
  #ring: Ring;
  #spilled = false;
  /** The offsets at which the stream changes. With `#firstStream`, they give the stream of every byte. */
  #switches: number[] = [];
  #firstStream: StreamName = 'stdout';
  #start = 0;
  #end = 0;

  constructor(options: SpoolOptions) {
    this.#options = options;
    this.#ring = memoryRing(options.memoryBytes);
  }

  /** The offset of the oldest byte that is kept. */
  get start(): number {
    return this.#start;
  }

  get end(): number {
    return this.#end;
  }

  append(stream: StreamName, bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    if (stream !== this.#streamAfter(this.#switches.length)) this.#switches.push(this.#end);
    try {
      if (!this.#spilled && this.#end + bytes.length > this.#ring.capacity) this.#spill();
      this.#write(bytes);
    } catch {
      // The disk is full. The command goes on with a short memory, and readers are told of the gap.
      this.#ring.close();
      this.#ring = memoryRing(this.#options.memoryBytes);
      this.#start = this.#end;
      this.#write(bytes);
    }
    this.#end += bytes.length;
    this.#start = Math.max(this.#start, this.#end - this.#ring.capacity);
    if (this.#switches.length > this.#options.maxSwitches) this.#dropOldestSwitches();
  }

  /** The next run of one stream. `offset` must be at least `start`, and below `end`. */
  read(offset: number, maxBytes: number): DataFrame {
    const passed = this.#switchesUpTo(offset);
    const position = offset % this.#ring.capacity;
    const length = Math.min(maxBytes, (this.#switches[passed] ?? this.#end) - offset, this.#ring.capacity - position);
    return { kind: this.#streamAfter(passed), data: this.#ring.read(position, length) };
  }

  /** Above 1, the writer should wait for a reader that is at `offset`. */
  lag(offset: number): number {
    const bytes = this.#spilled ? (this.#end - offset) / this.#ring.capacity : 0;
    const switches = (this.#switches.length - this.#switchesUpTo(offset)) / this.#options.maxSwitches;
    return Math.max(bytes, switches) / UNREAD_SHARE;
  }

  close(): void {
    this.#ring.close();
  }

  #spill(): void {
    const kept = this.#ring.read(0, this.#end);
    this.#spilled = true;
    this.#ring = this.#options.spill();
    this.#ring.write(0, kept);
  }

  #write(bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length; ) {
      const position = (this.#end + at) % this.#ring.capacity;
      const part = bytes.subarray(at, at + this.#ring.capacity - position);
      this.#ring.write(position, part);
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
    let [low, high] = [0, this.#switches.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#switches[middle] ?? 0) <= offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
