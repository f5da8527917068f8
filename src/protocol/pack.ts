import { closeSync, lstatSync, openSync, readdirSync, readlinkSync, readSync, type Stats, statSync } from 'node:fs';
import { dirname, sep } from 'node:path';
import { SandpenError } from '../api/errors.js';
import { createPacer } from './pace.js';
import { OPEN_FLAGS } from './place.js';
import { BLOCK_BYTES, encodeHeader, paddingAfter, type TarHeader } from './tar.js';

/** The tar leaves in pieces of this size, however small its files are. */
const PIECE_BYTES = 256 * 1024;
const ZEROS = Buffer.alloc(2 * BLOCK_BYTES);

export interface Packed {
  /** Such as `./a/b`. */
  name: string;
  path: string;
  /** To pack in place of the file's own bytes. */
  replacement?: Buffer;
  /** A hard link joins two names only if they agree in this. */
  isApart?: boolean;
}

interface Found extends Packed {
  stats: Stats;
}

/** Is given names such as `./a/b`. */
type Skip = (name: string) => boolean;

/** Parents come before their contents. No link below the root is followed. */
function* walk(path: string, skip?: Skip, name = '.'): Generator<Found> {
  if (skip?.(name)) return;
  const stats = name === '.' ? statSync(path) : statUnlessGone(path);
  if (!stats) return;
  yield { name, path, stats };
  if (!stats.isDirectory()) return;
  const folder = path.endsWith(sep) ? path : `${path}${sep}`;
  for (const child of readdirSync(path).sort()) yield* walk(`${folder}${child}`, skip, `${name}/${child}`);
}

/** A file may vanish while a folder is read. One whose name is not UTF-8 only seems to, and must not be lost quietly. */
function statUnlessGone(path: string): Stats | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (stats || !path.includes('\uFFFD')) return stats;
  throw new SandpenError(
    'file_error',
    `The name of ${path} is not UTF-8.`,
    'Rename it, --exclude it, or put it in a tar.',
  );
}

/** Gathers bytes, and yields each piece that they fill. */
class Pieces {
  #piece = Buffer.allocUnsafe(PIECE_BYTES);
  #used = 0;

  get last(): Buffer {
    return this.#piece.subarray(0, this.#used);
  }

  *add(bytes: Buffer): Generator<Buffer> {
    for (let at = 0; at < bytes.length; ) {
      const copied = bytes.copy(this.#piece, this.#used, at);
      at += copied;
      if (this.#fills(copied)) yield this.#take();
    }
  }

  /** The header has promised a size, so a file that grows meanwhile is cut there. */
  *addFile(path: string, size: number): Generator<Buffer> {
    const fd = openSync(path, OPEN_FLAGS);
    try {
      for (let at = 0; at < size; ) {
        const read = readSync(fd, this.#piece, this.#used, Math.min(size - at, PIECE_BYTES - this.#used), at);
        if (read === 0) throw new SandpenError('file_error', `${path} shrank while it was read.`, 'Copy it again.');
        at += read;
        if (this.#fills(read)) yield this.#take();
      }
    } finally {
      closeSync(fd);
    }
  }

  #fills(added: number): boolean {
    this.#used += added;
    return this.#used === PIECE_BYTES;
  }

  #take(): Buffer {
    const full = this.#piece;
    this.#piece = Buffer.allocUnsafe(PIECE_BYTES);
    this.#used = 0;
    return full;
  }
}

/** A tar of a folder's contents, with modes, times and links. Sockets, pipes and devices are left out. */
export function packFolder(root: string, skip?: Skip): AsyncGenerator<Uint8Array> {
  return pack(walk(root, skip));
}

/** The same for files that were listed earlier, parents first. What was in a folder that has become a link is left out. */
export function packFiles(files: Packed[]): AsyncGenerator<Uint8Array> {
  function* found(): Generator<Found> {
    const notFolders = new Set<string>();
    for (const file of files) {
      const stats = notFolders.has(dirname(file.path)) ? undefined : statUnlessGone(file.path);
      if (!stats?.isDirectory()) notFolders.add(file.path);
      if (stats) yield { ...file, stats };
    }
  }
  return pack(found());
}

async function* pack(files: Iterable<Found>): AsyncGenerator<Uint8Array> {
  const pieces = new Pieces();
  const firstNames = new Map<string, string>();
  const pace = createPacer();

  function* entryOf({ name, path, stats, replacement, isApart }: Found): Generator<Buffer> {
    const addHeader = (type: TarHeader['type'], size = 0, linkname = '') => {
      const mtime = Math.floor(stats.mtimeMs / 1000);
      return pieces.add(encodeHeader({ name, type, mode: stats.mode & 0o777, mtime, size, linkname }));
    };
    if (!replacement) {
      if (stats.isDirectory()) return yield* addHeader('directory');
      if (stats.isSymbolicLink()) return yield* addHeader('symlink', 0, readlinkSync(path));
      if (!stats.isFile()) return;
      const inode = stats.nlink > 1 ? `${stats.dev}:${stats.ino}:${isApart}` : undefined;
      const firstName = inode && firstNames.get(inode);
      if (firstName) return yield* addHeader('link', 0, firstName);
      if (inode) firstNames.set(inode, name);
    }
    const size = replacement?.length ?? stats.size;
    yield* addHeader('file', size);
    if (size > 0) yield* replacement ? pieces.add(replacement) : pieces.addFile(path, size);
    yield* pieces.add(ZEROS.subarray(0, paddingAfter(size)));
  }

  for (const found of files) {
    for (const piece of entryOf(found)) {
      yield piece;
      await pace();
    }
    await pace();
  }
  yield* pieces.add(ZEROS);
  if (pieces.last.length > 0) yield pieces.last;
}
