import { statfsSync } from 'node:fs';
import { rm, stat } from 'node:fs/promises';
import { ignore } from '../../../api/errors.js';
import { KiB, MiB } from '../../../api/limits.js';
import type { Enter } from './enter.js';

/** A disk can run out of inodes first. Each free one counts as this much, so the usual reserve keeps 8,192. */
export const BYTES_PER_INODE = 64 * KiB;

const MAX_BALLAST_BYTES = 128 * MiB;

/**
 * The room on one filesystem. Part of the reserve is held in a ballast file, and counts as free. A box can outrun the
 * guard, or write while no server runs; deleting the file then makes room to wake that box, and for its neighbours.
 *
 * statfs reads counters in memory, in 3 µs, so it is called in place. In Node's pool it would queue behind fsyncs, just
 * when the disk is being filled.
 */
export class FreeSpace {
  readonly #folder: string;
  readonly #ballast: { path: string; bytes: number } | undefined;
  #held: number | undefined;

  constructor(folder: string, ballast?: { path: string; reserve: number }) {
    this.#folder = folder;
    this.#ballast = ballast && {
      path: ballast.path,
      bytes: Math.min(MAX_BALLAST_BYTES, Math.floor(ballast.reserve / 4)),
    };
  }

  total(): number {
    const { blocks, bsize } = statfsSync(this.#folder);
    return blocks * bsize;
  }

  bytes({ bavail, bsize } = statfsSync(this.#folder)): number {
    return bavail * bsize + (this.#held ?? 0);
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
    if (!this.#ballast?.bytes || this.#held !== undefined) return;
    const { path, bytes } = this.#ballast;
    // Not every filesystem can allocate, and the guard works without.
    await enter([['run', 'fallocate', `--length=${bytes}`, path]]).catch(() => {});
    this.#held = ((await stat(path).catch(ignore('ENOENT')))?.blocks ?? 0) * 512;
  }

  async releaseBallast(): Promise<void> {
    if (this.#ballast) await rm(this.#ballast.path, { force: true });
    this.#held = undefined;
  }
}
