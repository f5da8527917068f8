import { createReadStream, type Stats } from 'node:fs';
import { lstat, readdir, readlink, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { type Header, type Pack, pack } from 'tar-stream';
import { hasCode, ignore, SandpenError } from '../api/errors.js';
import { CHUNK_BYTES } from './place.js';

interface Found {
  name: string;
  path: string;
  stats: Stats;
}

/** Is given names such as `./a/b`. */
type Skip = (name: string) => boolean;
/** Contents to pack in place of some files' own, by the same names. */
type Replacements = ReadonlyMap<string, Buffer>;

/** Parents come before their contents. No link below the root is followed. */
async function* walk(path: string, skip?: Skip, name = '.'): AsyncGenerator<Found> {
  if (skip?.(name)) return;
  const stats = name === '.' ? await stat(path) : await lstat(path).catch(skipIfGone(path));
  if (!stats) return;
  yield { name, path, stats };
  if (!stats.isDirectory()) return;
  for (const child of (await readdir(path)).sort()) yield* walk(join(path, child), skip, `${name}/${child}`);
}

/** A file may vanish while a folder is read. One whose name is not UTF-8 only seems to, and must not be lost quietly. */
function skipIfGone(path: string): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, 'ENOENT') || !path.includes('\uFFFD')) return ignore('ENOENT')(error);
    throw new SandpenError('file_error', `The name of ${path} is not UTF-8.`, 'Rename it, or copy it inside a tar.');
  };
}

/** A tar of a folder's contents, with modes, times and links. Sockets, pipes and devices are left out. */
export async function* packFolder(root: string, skip?: Skip, replacements?: Replacements): AsyncGenerator<Uint8Array> {
  const archive = pack();
  addEntries(archive, root, skip, replacements).then(
    () => archive.finalize(),
    (error: Error) => archive.destroy(error),
  );
  yield* archive as AsyncIterable<Uint8Array>;
}

async function addEntries(archive: Pack, root: string, skip?: Skip, replacements?: Replacements): Promise<void> {
  const firstNames = new Map<string, string>();
  const addEmpty = (header: Partial<Header> & { name: string }) =>
    new Promise<void>((resolve, reject) => archive.entry(header, (error) => (error ? reject(error) : resolve())));

  for await (const { name, path, stats } of walk(root, skip)) {
    const header = { name, mode: stats.mode & 0o777, mtime: stats.mtime };
    const inode = `${stats.dev}:${stats.ino}`;
    const firstName = firstNames.get(inode);
    const replacement = replacements?.get(name);
    if (replacement) await pipeline([replacement], archive.entry({ ...header, size: replacement.length }));
    else if (stats.isDirectory()) await addEmpty({ ...header, type: 'directory' });
    else if (stats.isSymbolicLink()) await addEmpty({ ...header, type: 'symlink', linkname: await readlink(path) });
    else if (firstName) await addEmpty({ ...header, type: 'link', linkname: firstName });
    else if (stats.isFile()) {
      if (stats.nlink > 1) firstNames.set(inode, name);
      await pipeline(readExactly(path, stats.size), archive.entry({ ...header, size: stats.size }));
    }
  }
}

/** The header has promised a size, so a file that grows meanwhile is cut there. */
async function* readExactly(path: string, size: number): AsyncGenerator<Uint8Array> {
  if (size === 0) return;
  const file = createReadStream(path, { end: size - 1, highWaterMark: CHUNK_BYTES });
  yield* file;
  if (file.bytesRead < size)
    throw new SandpenError('file_error', `${path} shrank while it was read.`, 'Copy it again.');
}
