import { closeSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';

/** Fixed-size storage. No read or write crosses `capacity`. */
export interface Ring {
  readonly capacity: number;
  /** How much of the box's memory it takes now. */
  readonly memoryBytes: number;
  write(position: number, bytes: Uint8Array): void;
  /** Gives a copy, which may be a view of `into`. */
  read(position: number, length: number, into?: Uint8Array): Uint8Array;
  close(): void;
}

/** Grows on demand, because most commands write very little. */
export function memoryRing(capacity: number): Ring {
  let buffer = Buffer.alloc(0);
  return {
    capacity,
    get memoryBytes() {
      return buffer.length;
    },
    write(position, bytes) {
      const needed = position + bytes.length;
      if (needed > buffer.length) {
        const larger = Buffer.alloc(Math.min(capacity, needed * 2));
        buffer.copy(larger);
        buffer = larger;
      }
      buffer.set(bytes, position);
    },
    read: (position, length) => Buffer.from(buffer.subarray(position, position + length)),
    close() {
      buffer = Buffer.alloc(0);
    },
  };
}

/** The disk space that several rings share. */
export class DiskQuota {
  #free: number;
  readonly #reclaim: () => boolean;

  /** `reclaim` closes a ring that can be spared, and returns whether there was one. */
  constructor(bytes: number, reclaim = () => false) {
    this.#free = bytes;
    this.#reclaim = reclaim;
  }

  take(bytes: number): void {
    while (bytes > this.#free) if (!this.#reclaim()) throw new Error('The spool files are at their limit.');
    this.#free -= bytes;
  }

  giveBack(bytes: number): void {
    this.#free += bytes;
  }
}

/** The file is unlinked at once, so its space comes back however the guest ends. */
export function fileRing(path: string, capacity: number, quota: DiskQuota): Ring {
  const fd = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  let size = 0;
  return {
    capacity,
    memoryBytes: 0,
    write(position, bytes) {
      const growth = Math.max(0, position + bytes.length - size);
      quota.take(growth);
      size += growth;
      for (let at = 0; at < bytes.length; ) at += writeSync(fd, bytes, at, bytes.length - at, position + at);
    },
    read: (position, length, into = Buffer.allocUnsafe(length)) =>
      into.subarray(0, readSync(fd, into, 0, length, position)),
    close() {
      quota.giveBack(size);
      closeSync(fd);
    },
  };
}
