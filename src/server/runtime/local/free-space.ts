import { execFile } from 'node:child_process';
import { rmSync, statfsSync, statSync } from 'node:fs';
import { promisify } from 'node:util';
import { KiB, MiB } from '../../../api/limits.js';

/** A disk can run out of inodes first. Each free one counts as this much, so the usual reserve keeps 8,192. */
export const BYTES_PER_INODE = 64 * KiB;

const MAX_BALLAST_BYTES = 128 * MiB;

/**
 * The room on one filesystem. Part of the reserve is held in a ballast file, and counts as free. A box can outrun the
 * guard, or write while no server runs; deleting the file then makes room to wake that box, and for its neighbours.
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
    this.releaseBallast();
  }

  total(): number {
    const { blocks, bsize } = statfsSync(this.#folder);
    return blocks * bsize;
  }

  bytes(): number {
    const { bavail, bsize } = statfsSync(this.#folder);
    return bavail * bsize + (this.#held ?? 0);
  }

  /** Free bytes, or free inodes counted as bytes, whichever is less. */
  scarcest(): number {
    const { files, ffree } = statfsSync(this.#folder);
    // btrfs has no fixed number of inodes, and reports none.
    return Math.min(this.bytes(), files > 0 ? ffree * BYTES_PER_INODE : Infinity);
  }

  isShortOfInodes(): boolean {
    return this.scarcest() < this.bytes();
  }

  async takeBallast(): Promise<void> {
    if (!this.#ballast?.bytes || this.#held !== undefined) return;
    const { path, bytes } = this.#ballast;
    // Not every filesystem can allocate, and the guard works without.
    await promisify(execFile)('fallocate', [`--length=${bytes}`, path]).catch(() => {});
    this.#held = (statSync(path, { throwIfNoEntry: false })?.blocks ?? 0) * 512;
  }

  releaseBallast(): void {
    if (this.#ballast) rmSync(this.#ballast.path, { force: true });
    this.#held = undefined;
  }
}
