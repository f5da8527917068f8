import { closeSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';

/** Fixed-size storage. No read or write crosses `capacity`. */
export interface Ring {
  readonly capacity: number;
  write(position: number, bytes: Uint8Array): void;
  read(position: number, length: number): Uint8Array;
  close(): void;
}

/** Grows on demand, because most commands write very little. */
export function memoryRing(capacity: number): Ring {
  let buffer = Buffer.alloc(0);
  return {
    capacity,
    write(position, bytes) {
      const needed = position + bytes.length;
      if (needed > buffer.length) buffer = Buffer.concat([buffer], Math.min(capacity, needed * 2));
      buffer.set(bytes, position);
    },
    read: (position, length) => Buffer.from(buffer.subarray(position, position + length)),
    close() {},
  };
}

/** The file is unlinked at once, so its space comes back however the guest ends. */
export function fileRing(path: string, capacity: number): Ring {
  const fd = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  return {
    capacity,
    write(position, bytes) {
      for (let at = 0; at < bytes.length; ) at += writeSync(fd, bytes, at, bytes.length - at, position + at);
    },
    read(position, length) {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(fd, bytes, 0, length, position));
    },
    close: () => closeSync(fd),
  };
}
