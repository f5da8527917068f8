import { mkdirSync, rmSync } from 'node:fs';
import { open, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import { CHUNK_BYTES } from '../../../protocol/place.js';
import { fsyncPath, makeFolderDurably } from '../util/files.js';
import { newSecret } from '../util/ids.js';

export type Bytes = AsyncIterable<Uint8Array>;

/** Bytes by key. The server makes every key from ids, and each starts with its org's or with `server`. */
export interface Blobs {
  /** A reader finds all of it or none, and once this resolves it survives a power cut. If `content` fails, what the key held stays. */
  put(key: string, content: Bytes): Promise<void>;
  /** Fails with `not_found` at the first read. Nothing is opened before then. */
  read(key: string, offset?: number): Bytes;
  list(): AsyncIterable<string>;
  /** A missing key is no error. */
  remove(key: string): Promise<void>;
}

export function bytesAreGone(): SandpenError {
  const hint = "It was deleted meanwhile, or the server's storage is damaged or has moved. Store or import it again.";
  return new SandpenError('not_found', 'The stored bytes are gone.', hint);
}

/** Passes bytes on until the signal aborts, and then throws rather than ends, so that a `put` of them stores nothing. */
export async function* abortable(content: Bytes, signal: AbortSignal): Bytes {
  for await (const chunk of content) {
    signal.throwIfAborted();
    yield chunk;
  }
  signal.throwIfAborted();
}

/** Reads the first chunk now, so that an early failure can still be a reply's status. The signal closes the source. */
export async function started(content: Bytes, signal: AbortSignal): Promise<Bytes> {
  const chunks = content[Symbol.asyncIterator]();
  const first = await chunks.next();
  const close = () => void chunks.return?.().catch(() => {});
  if (signal.aborted) close();
  signal.addEventListener('abort', close, { once: true });
  async function* all(): Bytes {
    for (let step = first; !step.done; step = await chunks.next()) yield step.value;
  }
  return abortable(all(), signal);
}

export function openDiskBlobs(folder: string): Blobs {
  const drafts = join(folder, 'drafts');
  // This server holds the data folder's lock, so any drafts are a dead server's.
  rmSync(drafts, { recursive: true, force: true });
  mkdirSync(drafts, { recursive: true, mode: 0o700 });

  async function* list(prefix: string): AsyncGenerator<string> {
    for (const entry of await readdir(join(folder, prefix), { withFileTypes: true })) {
      const key = join(prefix, entry.name);
      if (!entry.isDirectory()) yield key;
      else if (join(folder, key) !== drafts) yield* list(key);
    }
  }

  return {
    list: () => list(''),
    async put(key, content) {
      const draft = join(drafts, newSecret());
      const path = join(folder, key);
      try {
        await writeFile(draft, content, { mode: 0o600 });
        await fsyncPath(draft);
        await makeFolderDurably(dirname(path));
        await rename(draft, path);
        await fsyncPath(dirname(path));
      } catch (error) {
        await rm(draft, { force: true });
        if (!hasCode(error, 'ENOSPC', 'EDQUOT')) throw error;
        throw new SandpenError('host_full', "The server's disk is full.", 'Delete objects: sandpen storage list');
      }
    },
    async *read(key, offset = 0) {
      const file = await open(join(folder, key)).catch((error) => {
        throw hasCode(error, 'ENOENT') ? bytesAreGone() : error;
      });
      yield* file.createReadStream({ start: offset, highWaterMark: CHUNK_BYTES });
    },
    async remove(key) {
      const path = join(folder, key);
      await rm(path, { force: true });
      // Otherwise a power cut could bring back a file that no row names.
      await fsyncPath(dirname(path)).catch(ignore('ENOENT'));
    },
  };
}
