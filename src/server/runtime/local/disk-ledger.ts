import { MiB } from '../../../api/limits.js';

/** The guard starts to keep accounts once less than this is free above the reserve. */
export const WATCHED_BYTES = 512 * MiB;
/** Below the reserve, a box that was woken to clean up may still write this share of what is free. */
const SHARE_BELOW_RESERVE = 1 / 8;

/**
 * Says which boxes are filling a disk that is nearly full. A box is charged for its share of each fall in free space,
 * and never for more than it wrote. It is over the line once it has taken more than is left above the reserve. So one
 * writer gets half of that room, the next half of the rest, and a box that only rewrites its files is left alone.
 */
export class DiskLedger {
  readonly #reserve: number;
  readonly #charges = new Map<string, number>();
  #written: Map<string, number>;
  #free: number;
  #unexplained = 0;

  /** `written` holds each box's running count of the bytes that it has written. */
  constructor(reserve: number, free: number, written: Map<string, number>) {
    this.#reserve = reserve;
    this.#free = free;
    this.#written = written;
  }

  /** As of the last record. */
  get free(): number {
    return this.#free;
  }

  /** What a box may take before it is stopped. */
  get allowance(): number {
    return Math.max(this.#free - this.#reserve, this.#free * SHARE_BELOW_RESERVE);
  }

  /** Returns the boxes that are over the line, and closes their accounts. */
  record(free: number, written: Map<string, number>): string[] {
    const fall = this.#free - free;
    const news = [...written].map(([box, bytes]) => ({
      box,
      bytes: Math.max(0, bytes - (this.#written.get(box) ?? 0)),
    }));
    const total = news.reduce((sum, { bytes }) => sum + bytes, 0);
    for (const box of this.#charges.keys()) if (!written.has(box)) this.#charges.delete(box);
    for (const { box, bytes } of news) {
      // Nothing tells who freed space, so every account gets the benefit.
      const change = fall > 0 ? bytes * Math.min(1, fall / (total || 1)) : fall;
      this.#charges.set(box, Math.max(0, (this.#charges.get(box) ?? 0) + change));
    }
    this.#unexplained = Math.max(0, this.#unexplained + (fall > 0 ? Math.max(0, fall - total) : fall));
    this.#free = free;
    this.#written = written;

    const over = [...this.#charges].filter(([, bytes]) => bytes > this.allowance).map(([box]) => box);
    for (const box of over) this.#charges.delete(box);
    return over;
  }

  /** Whether the reserve has shrunk notably, since the last call that said so, by more than any box is known to have written. */
  takeUnexplained(): boolean {
    if (this.#free >= this.#reserve || this.#unexplained <= this.allowance) return false;
    this.#unexplained = 0;
    return true;
  }
}
