import { chmod, type FileHandle, lchown, link, mkdir, open, rename, rm, stat, unlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode, SandpenError } from '../api/errors.js';

export const CHUNK_BYTES = 512 * 1024;
/** Bounds memory: a small chunk may be a view that keeps a large read buffer alive. */
const MAX_GATHERED = 32;

type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

export interface Owner {
  uid: number;
  gid: number;
}

interface FileAttributes {
  mode: number;
  modified?: Date | undefined;
  owner?: Owner | undefined;
  purpose?: Purpose;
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

/** Called before a temporary file is made. The function that it returns is called once the file is gone. */
type TemporaryListener = (temporary: string) => () => void;
let onTemporary: TemporaryListener | undefined;

export function noteTemporaries(listener: TemporaryListener): void {
  onTemporary = listener;
}

export function pathTaken(path: string): SandpenError {
  return new SandpenError('already_exists', `${path} exists already.`, 'Choose another name.');
}

/** Unlike a rename, a hard link never replaces what is there. */
async function renameExclusive(temporary: string, path: string): Promise<void> {
  await link(temporary, path).catch((error) => {
    throw hasCode(error, 'EEXIST') ? pathTaken(path) : error;
  });
  await unlink(temporary);
}

/** Makes something beside `path` and renames it into place: a failure loses nothing, and no link there is followed. */
export async function replace(
  path: string,
  make: (temporary: string) => Promise<void>,
  purpose: Purpose = 'new',
  move: (temporary: string, path: string) => Promise<void> = rename,
): Promise<void> {
  const temporary = join(dirname(path), `.sandpen-${purpose}-${Math.random().toString(36).slice(2)}`);
  const forget = onTemporary?.(temporary);
  try {
    await make(temporary);
    await move(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => {});
    // The temporary name would mean nothing to whoever reads the error.
    if (error instanceof Error && 'path' in error && error.path === temporary) Object.assign(error, { path });
    throw error;
  } finally {
    forget?.();
  }
}

export function placeFile(
  path: string,
  content: Chunks,
  { mode, modified, owner, purpose, exclusive, finish }: FileAttributes,
): Promise<void> {
  const make = async (temporary: string) => {
    const file = await open(temporary, 'wx', 0o600);
    try {
      await writeAll(file, content);
      if (owner) await file.chown(owner.uid, owner.gid);
      await file.chmod(mode);
      if (modified) await file.utimes(modified, modified);
      finish?.(file.fd);
    } finally {
      await file.close();
    }
  };
  return replace(path, make, purpose, exclusive ? renameExclusive : rename);
}

/** Batches chunks, since each write is a round trip to the thread pool, which costs more than the copying. */
async function writeAll(file: FileHandle, content: Chunks): Promise<void> {
  const gathered: Uint8Array[] = [];
  let bytes = 0;
  async function flush(): Promise<void> {
    const chunks = gathered.splice(0);
    const length = bytes;
    bytes = 0;
    const { bytesWritten } = await file.writev(chunks);
    // A full disk gives a short write, and reports its error only at the next one.
    if (bytesWritten < length) await file.writeFile(Buffer.concat(chunks).subarray(bytesWritten));
  }
  for await (const chunk of content) {
    bytes += chunk.length;
    if (gathered.push(chunk) === MAX_GATHERED || bytes >= CHUNK_BYTES) await flush();
  }
  if (bytes > 0) await flush();
}

/** Like `mkdir -p`, with each new folder given to `owner`. Returns whether `path` is new. */
export async function makeFolder(path: string, owner?: Owner, parentIsMade = false): Promise<boolean> {
  try {
    await mkdir(path);
  } catch (error) {
    if (hasCode(error, 'EEXIST', 'EISDIR', 'EPERM') && (await stat(path)).isDirectory()) return false;
    if (!hasCode(error, 'ENOENT') || parentIsMade) throw error;
    await makeFolder(dirname(path), owner);
    return makeFolder(path, owner, true);
  }
  if (owner) await lchown(path, owner.uid, owner.gid).then(() => chmod(path, 0o755));
  return true;
}
