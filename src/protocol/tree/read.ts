import { closeSync, type Dirent, lstatSync, openSync, readdirSync, readlinkSync, readSync, type Stats } from 'node:fs';
import { join, posix } from 'node:path';
import type { FileVersion } from '../../api/changes.js';
import { hasCode, ignore } from '../../api/errors.js';
import { createPacer } from '../pace.js';
import { CHUNK_BYTES, OPEN_FLAGS } from '../place.js';
import { ContentHasher } from './contents.js';

const GONE = ['ENOENT', 'ENOTDIR', 'ELOOP', 'EISDIR', 'EINVAL'];

export function statIfThere(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch (error) {
    return ignore(...GONE)(error);
  }
}

/** At most `size` bytes, so a log that has grown since it was hashed still reads the same. A file that is gone has none. */
export function* readContent(path: string, { mode, size }: Pick<FileVersion, 'mode' | 'size'>): Generator<Buffer> {
  let fd: number | undefined;
  try {
    if (mode === 'link') return yield readlinkSync(path, 'buffer').subarray(0, size);
    fd = openSync(path, OPEN_FLAGS);
    for (let left = size; left > 0; ) {
      const buffer = Buffer.allocUnsafe(Math.min(left, CHUNK_BYTES));
      const length = readSync(fd, buffer);
      if (length === 0) return;
      left -= length;
      yield buffer.subarray(0, length);
    }
  } catch (error) {
    if (!hasCode(error, ...GONE)) throw error;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Null for anything but a file or a link. */
export async function hashFile(path: string, pace = createPacer()): Promise<FileVersion | null> {
  const stats = statIfThere(path);
  if (!stats || !(stats.isFile() || stats.isSymbolicLink())) return null;
  const mode = stats.isSymbolicLink() ? 'link' : stats.mode & 0o100 ? 'executable' : 'file';
  const size = mode === 'link' ? readlinkSync(path, 'buffer').length : stats.size;
  const hasher = new ContentHasher(size);
  for (const chunk of readContent(path, { mode, size })) {
    hasher.update(chunk);
    await pace();
  }
  return { mode, ...hasher.digest() };
}

/**
 * A folder as it is at one moment. A path is found only by its exact name and never through a link, whatever the file
 * system would take for it.
 */
export class TreeReader {
  readonly root: string;
  readonly #listings = new Map<string, Map<string, Dirent>>();

  constructor(root: string) {
    this.root = root;
  }

  /** What is in a folder. The top one is ''. */
  children(folder: string): Map<string, Dirent> {
    const known = this.#listings.get(folder);
    if (known) return known;
    const listing = new Map<string, Dirent>();
    const isFolder = (folder === '' ? statIfThere(this.root) : this.entry(folder))?.isDirectory();
    if (isFolder)
      for (const each of readdirSync(join(this.root, folder), { withFileTypes: true })) listing.set(each.name, each);
    this.#listings.set(folder, listing);
    return listing;
  }

  entry(path: string): Dirent | undefined {
    return this.children(folderOf(path)).get(posix.basename(path));
  }

  async versions(paths: string[]): Promise<(FileVersion | null)[]> {
    const pace = createPacer();
    const versions: (FileVersion | null)[] = [];
    for (const path of paths) {
      versions.push(this.entry(path) ? await hashFile(join(this.root, path), pace) : null);
      await pace();
    }
    return versions;
  }
}

export function folderOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}
