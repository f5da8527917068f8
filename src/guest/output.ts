import { KiB, LIMITS, MiB, RECONNECT_MS } from '../api/limits.js';
import type { Channel } from '../protocol/channel.js';
import type { DataFrame, StreamName } from '../protocol/frames.js';
import type { GuestRequests } from '../protocol/guest.js';
import { createPacer } from '../protocol/pace.js';
import type { Connection } from './connection.js';
import { type DiskQuota, fileRing } from './ring.js';
import { Spool } from './spool.js';

const READ_BYTES = 256 * KiB;
/** After the command has exited, what its pipes still hold must fit however far a reader lags. */
const LAG_WHILE_DRAINING = 6;
/** With that lag, this holds the unread bytes and two full pipes of 1 MiB, the most that Linux gives by default. */
const FALLBACK_BYTES = 4 * MiB;

interface Reader {
  offset: number;
  /** Set while the reader is disconnected. Its offset still applies back-pressure until this fires. */
  expiry?: NodeJS.Timeout;
}

/** A command's output and its readers. Back-pressure on the command means that no reader misses a byte. */
export class Output {
  readonly #spool: Spool;
  readonly #readers = new Set<Reader>();
  #waiting: (() => void)[] = [];
  #startHold: Reader | undefined;
  #maxLag = 1;
  #finished = false;
  #closed = false;
  /** Those that wait to append more. */
  readonly #blocked: (() => void)[] = [];

  constructor(path: string, quota: DiskQuota) {
    this.#spool = new Spool({
      memoryBytes: LIMITS.tailBytes,
      spill: () => fileRing(path, LIMITS.spoolBytes, quota),
      fallbackBytes: FALLBACK_BYTES,
      maxSwitches: 200_000,
    });
  }

  get bytes(): number {
    return this.#spool.end;
  }

  get memoryBytes(): number {
    return this.#spool.memoryBytes;
  }

  get inUse(): boolean {
    return this.#readers.size > 0;
  }

  /** For back-pressure, it returns a promise to wait for. What comes after the end, from processes left behind, is discarded. */
  append(stream: StreamName, bytes: Uint8Array): Promise<void> | undefined {
    if (this.#finished) return undefined;
    this.#spool.append(stream, bytes);
    this.#wakeReaders();
    return this.#isWritable() ? undefined : new Promise((resolve) => this.#blocked.push(resolve));
  }

  drain(): void {
    this.#maxLag = LAG_WHILE_DRAINING;
    this.#resumeIfWritable();
  }

  finish(): void {
    this.#finished = true;
    this.#wakeReaders();
    this.#resumeIfWritable();
  }

  /** Applies back-pressure for the reader that has yet to attach. */
  holdStart(): void {
    this.#startHold = this.#holdAt(0);
  }

  unholdStart(): void {
    for (const reader of this.#readers)
      if (reader === this.#startHold || (reader.expiry && reader.offset === 0)) this.#release(reader);
  }

  /** Sends the first bytes as they come, to one who does not count as a reader yet. */
  async sendFirst(channel: Channel, bytes: number): Promise<void> {
    // That reader will attach at any offset up to here, and must then replace the hold.
    if (this.#startHold) this.#startHold.offset = bytes;
    for (let offset = 0; offset < bytes && offset >= this.#spool.start && !this.#closed; ) {
      if (offset < this.#spool.end) {
        const frame = this.#spool.read(offset, bytes - offset);
        offset += frame.data.length;
        await channel.sendData(frame);
      } else if (this.#finished) return;
      else await this.#change();
    }
  }

  async sendTo(
    channel: Channel<Connection>,
    { offset, follow, once }: Omit<GuestRequests['exec.read'], 'id'>,
  ): Promise<void> {
    const reader: Reader = { offset };
    const until = follow ? Number.POSITIVE_INFINITY : this.#spool.end;
    this.#readers.add(reader);
    if (follow) this.#releaseHoldsFrom(offset);
    channel.onClose = () => this.#wakeReaders();
    const pace = createPacer();
    let buffer: Uint8Array | undefined;
    try {
      while (reader.offset < until && !channel.closed) {
        if (reader.offset < this.#spool.start) {
          reader.offset = this.#spool.start;
          channel.send({ skip: reader.offset });
        } else if (reader.offset < this.#spool.end) {
          if (!buffer && this.#spool.end > LIMITS.tailBytes) {
            buffer = Buffer.allocUnsafe(READ_BYTES);
            channel.wire.expectBulk();
          }
          const frame = this.#spool.read(reader.offset, READ_BYTES, buffer);
          reader.offset += frame.data.length;
          await channel.sendData(frame);
          this.#resumeIfWritable();
          await pace();
        } else if (this.#finished) break;
        else await this.#change();
      }
    } finally {
      channel.onClose = undefined;
      if (follow && !once && channel.closed && !this.#closed) this.#holdAt(reader.offset);
      this.#release(reader);
      if (this.#closed && !this.inUse) this.#spool.close();
    }
  }

  tail(): DataFrame[] {
    const frames: DataFrame[] = [];
    for (let offset = Math.max(this.#spool.start, this.bytes - LIMITS.tailBytes); offset < this.bytes; ) {
      const frame = this.#spool.read(offset, READ_BYTES);
      frames.push(frame);
      offset += frame.data.length;
    }
    return frames;
  }

  /** Readers in progress get to finish first. */
  close(): void {
    for (const reader of this.#readers) if (reader.expiry) this.#release(reader);
    this.#closed = true;
    if (!this.inUse) this.#spool.close();
  }

  #change(): Promise<void> {
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  #holdAt(offset: number): Reader {
    const reader: Reader = { offset, expiry: setTimeout(() => this.#release(reader), RECONNECT_MS) };
    this.#readers.add(reader);
    return reader;
  }

  /** A reader that reconnects asks for an offset at or before its hold, so it replaces the holds from there on. */
  #releaseHoldsFrom(offset: number): void {
    for (const reader of this.#readers) if (reader.expiry && reader.offset >= offset) this.#release(reader);
  }

  #release(reader: Reader): void {
    clearTimeout(reader.expiry);
    this.#readers.delete(reader);
    this.#resumeIfWritable();
  }

  #isWritable(): boolean {
    for (const { offset } of this.#readers) if (this.#spool.lag(offset) > this.#maxLag) return false;
    return true;
  }

  #resumeIfWritable(): void {
    if (this.#blocked.length === 0 || !(this.#finished || this.#isWritable())) return;
    for (const resume of this.#blocked.splice(0)) resume();
  }

  #wakeReaders(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }
}
