import {
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  fchownSync,
  futimesSync,
  lchownSync,
  linkSync,
  mkdirSync,
  openSync,
  renameSync,
  statSync,
  unlinkSync,
  writeSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { hasCode, SandpenError } from '../api/errors.js';

export const CHUNK_BYTES = 512 * 1024;
/** For reading a file, which may have become a link or a pipe since it was listed. Windows has neither flag. */
export const OPEN_FLAGS = constants.O_RDONLY | (constants.O_NOFOLLOW ?? 0) | (constants.O_NONBLOCK ?? 0);

type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

export interface Owner {
  uid: number;
  gid: number;
}

interface FileAttributes {
  mode: number;
  modified?: Date | undefined;
  owner?: Owner | undefined;
  /** Refuse if anything has that name, even if it appears during the write. */
  exclusive?: boolean;
  /** Runs last, before the file is renamed into place. */
  finish?(fd: number): void;
}

/** Whether a file is the first of its name, or goes over another. Its temporary name says so, for watchers. */
type Purpose = 'new' | 'over';

export function purposeOfTemporary(name: string): Purpose | undefined {
  return /^\.sandpen-(new|over)-\w*$/.exec(name)?.[1] as Purpose | undefined;
}

/** Called before a temporary name is first used. The function that it returns is called once that name is done with. */
type TemporaryListener = (temporary: string) => () => void;
let onTemporary: TemporaryListener | undefined;

export function noteTemporaries(listener: TemporaryListener): void {
  onTemporary = listener;
}

export function pathTaken(path: string): SandpenError {
  return new SandpenError('already_exists', `${path} exists already.`, 'Choose another name.');
}

/** Unlike a rename, a hard link never replaces what is there. */
function renameExclusive(temporary: string, path: string): void {
  try {
    linkSync(temporary, path);
  } catch (error) {
    throw hasCode(error, 'EEXIST') ? pathTaken(path) : error;
  }
  unlinkSync(temporary);
}

/**
 * A temporary name in a folder. Things are made under it, one at a time, and renamed into place: a failure loses
 * nothing, and no link at the final name is followed.
 */
export class Draft {
  readonly folder: string;
  readonly #temporary: string;
  readonly #forget: (() => void) | undefined;

  constructor(folder: string, purpose: Purpose = 'new') {
    this.folder = folder;
    this.#temporary = join(folder, `.sandpen-${purpose}-${Math.random().toString(36).slice(2)}`);
    this.#forget = onTemporary?.(this.#temporary);
  }

  async place(path: string, make: (temporary: string) => void | Promise<void>, exclusive = false): Promise<void> {
    const temporary = this.#temporary;
    try {
      await make(temporary);
      if (exclusive) renameExclusive(temporary, path);
      else renameSync(temporary, path);
    } catch (error) {
      this.#discard();
      // The temporary name would mean nothing to whoever reads the error.
      if (error instanceof Error && 'path' in error && error.path === temporary) Object.assign(error, { path });
      throw error;
    }
  }

  placeFile(path: string, content: Chunks, attributes: FileAttributes): Promise<void> {
    async function make(temporary: string): Promise<void> {
      const fd = openSync(temporary, 'wx', 0o600);
      try {
        for await (const chunk of content) writeAll(fd, chunk);
        setAttributes(fd, attributes);
      } finally {
        closeSync(fd);
      }
    }
    return this.place(path, make, attributes.exclusive);
  }

  close(): void {
    this.#forget?.();
  }

  #discard(): void {
    try {
      unlinkSync(this.#temporary);
    } catch {
      // It was never made, or the error that led here says more.
    }
  }
}

export async function placeFile(
  path: string,
  content: Chunks,
  attributes: FileAttributes & { purpose?: Purpose },
): Promise<void> {
  const draft = new Draft(dirname(path), attributes.purpose);
  try {
    await draft.placeFile(path, content, attributes);
  } finally {
    draft.close();
  }
}

/** Writes a file under its own name, which saves the rename. Returns false if anything has that name, even a link. */
export function createFile(path: string, content: Uint8Array, attributes: FileAttributes): boolean {
  let fd: number;
  try {
    fd = openSync(path, 'wx', 0o600);
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
  try {
    writeAll(fd, content);
    setAttributes(fd, attributes);
    return true;
  } catch (error) {
    unlinkSync(path);
    throw error;
  } finally {
    closeSync(fd);
  }
}

function setAttributes(fd: number, { mode, modified, owner, finish }: FileAttributes): void {
  if (owner) fchownSync(fd, owner.uid, owner.gid);
  fchmodSync(fd, mode);
  if (modified) futimesSync(fd, modified, modified);
  finish?.(fd);
}

/** A full disk gives a short write, and reports its error only at the next one. */
function writeAll(fd: number, bytes: Uint8Array): void {
  for (let at = 0; at < bytes.length; ) at += writeSync(fd, bytes, at, bytes.length - at);
}

/** Like `mkdir -p`, with each new folder given to `owner`. Returns whether `path` is new. */
export async function makeFolder(path: string, owner?: Owner, parentIsMade = false): Promise<boolean> {
  try {
    mkdirSync(path);
  } catch (error) {
    if (hasCode(error, 'EEXIST', 'EISDIR', 'EPERM') && statSync(path).isDirectory()) return false;
    if (!hasCode(error, 'ENOENT') || parentIsMade) throw error;
    await makeFolder(dirname(path), owner);
    return makeFolder(path, owner, true);
  }
  if (owner) {
    lchownSync(path, owner.uid, owner.gid);
    chmodSync(path, 0o755);
  }
  return true;
}
