import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { posix } from 'node:path';
import { hasCode, SandpenError } from '../../../api/errors.js';
import { KiB } from '../../../api/limits.js';
import { tarEntries } from '../../../protocol/tar-entries.js';
import type { Blob } from './formats.js';
import { damaged } from './formats.js';

const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;
const CHUNK_BYTES = 256 * KiB;
const MAX_ENTRIES = 20_000;
const MAX_NAME_BYTES = 1024;
const MAX_LINKS = 8;

/** An uploaded tar, whose files can be read in any order: a manifest often comes after its layers. */
export interface Spool extends AsyncDisposable {
  has(name: string): boolean;
  file(name: string): Blob;
}

type Entry = { offset: number; size: number } | { link: string };

/** The copy is an unlinked file, so not even a crash leaves it behind. No entry becomes a path. */
export async function spoolTar(tar: AsyncIterable<Uint8Array>, folder: string): Promise<Spool> {
  const copy = await open(folder, O_TMPFILE | constants.O_RDWR, 0o600);
  const entries = await indexOf(written(tar, copy)).catch(async (error) => {
    await copy.close();
    throw error;
  });

  async function* read(offset: number, size: number, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    for (let at = 0; at < size; ) {
      signal.throwIfAborted();
      const length = Math.min(CHUNK_BYTES, size - at);
      const { buffer, bytesRead } = await copy.read(Buffer.allocUnsafe(length), 0, length, offset + at);
      if (bytesRead === 0) throw damaged('The archive is cut short.');
      at += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }

  return {
    has: (name) => entries.has(name),
    file(name) {
      let entry = entries.get(posix.normalize(name));
      for (let links = 0; entry && 'link' in entry && links < MAX_LINKS; links++) entry = entries.get(entry.link);
      if (!entry || 'link' in entry) throw damaged(`The archive lacks the file ${JSON.stringify(name.slice(0, 200))}.`);
      const { offset, size } = entry;
      return { size, open: (signal) => read(offset, size, signal) };
    },
    [Symbol.asyncDispose]: () => copy.close(),
  };
}

async function* written(chunks: AsyncIterable<Uint8Array>, file: FileHandle): AsyncGenerator<Uint8Array> {
  for await (const chunk of chunks) {
    await file.writeFile(chunk).catch((cause) => {
      if (!hasCode(cause, 'ENOSPC', 'EDQUOT')) throw cause;
      throw new SandpenError('host_full', "The server's disk has no room for the archive.");
    });
    yield chunk;
  }
}

async function indexOf(tar: AsyncIterable<Uint8Array>): Promise<Map<string, Entry>> {
  const entries = new Map<string, Entry>();
  for await (const { header, offset } of tarEntries(tar)) {
    const name = posix.normalize(header.name);
    const target = header.linkname ?? '';
    if (/^(\/|\.\.(\/|$))/.test(name))
      throw damaged(`The entry ${JSON.stringify(name.slice(0, 200))} leads out of the archive.`);
    if (entries.size >= MAX_ENTRIES || Math.max(header.name.length, target.length) > MAX_NAME_BYTES) throw notAnImage();
    if (header.type === 'file') entries.set(name, { offset, size: header.size ?? 0 });
    // An old `docker save` stores a repeated layer as a link.
    else if (header.type === 'symlink') entries.set(name, { link: posix.join(posix.dirname(name), target) });
    else if (header.type === 'link') entries.set(name, { link: posix.normalize(target) });
  }
  return entries;
}

export function notAnImage(): SandpenError {
  const hint = 'Make it with `docker save`, not `docker export`, or as an OCI archive.';
  return new SandpenError('invalid_request', 'The archive is not an image: it has no manifest to read.', hint);
}
