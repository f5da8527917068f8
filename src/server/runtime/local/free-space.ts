import { rmSync, statfsSync, statSync } from 'node:fs';
import { KiB, MiB } from '../../../api/limits.js';
import type { Enter } from './enter.js';

/** A disk can run out of inodes first. Each free one counts as this much, so the usual reserve keeps 8,192. */
export const BYTES_PER_INODE = 64 * KiB;

const MAX_BALLAST_BYTES = 128 * MiB;

/** Part of the reserve is held in a file, and counts as free. */
export interface Ballast {
  path: string;
  reserve: number;
  /** The bytes that the file holds now. The guard's thread writes this, and the server's reads it. */
  held: Float64Array;
}

/**
 * The room on one filesystem. A box can outrun the guard, or write while no server runs; deleting the ballast then makes
 * room to wake that box, and for its neighbours. statfs reads counters in memory, in 3 µs, so any thread may call it.
 */
export class FreeSpace {
  readonly #folder: string;
  readonly #ballast: Ballast | undefined;
  #hasBallast = false;

  constructor(folder: string, ballast?: Ballast) {
    this.#folder = folder;
    this.#ballast = ballast;
  }

  total(): number {
    const { blocks, bsize } = statfsSync(this.#folder);
    return blocks * bsize;
  }

  bytes({ bavail, bsize } = statfsSync(this.#folder)): number {
    return bavail * bsize + (this.#ballast?.held[0] ?? 0);
  }

  /** Free bytes, or free inodes counted as bytes, whichever is less. */
  scarcest(): number {
    const stats = statfsSync(this.#folder);
    // btrfs has no fixed number of inodes, and reports none.
    return Math.min(this.bytes(stats), stats.files > 0 ? stats.ffree * BYTES_PER_INODE : Infinity);
  }

  isShortOfInodes(): boolean {
    return this.scarcest() < this.bytes();
  }

  async takeBallast(enter: Enter): Promise<void> {
    if (!this.#ballast || this.#hasBallast) return;
    const { path, reserve, held } = this.#ballast;
    const bytes = Math.min(MAX_BALLAST_BYTES, Math.floor(reserve / 4));
    // Not every filesystem can allocate, and the guard works without.
    await enter([['run', 'fallocate', `--length=${bytes}`, path]]).catch(() => {});
    held[0] = (statSync(path, { throwIfNoEntry: false })?.blocks ?? 0) * 512;
    this.#hasBallast = true;
  }

  releaseBallast(): void {
    if (!this.#ballast) return;
    rmSync(this.#ballast.path, { force: true });
    this.#ballast.held[0] = 0;
    this.#hasBallast = false;
  }
}
