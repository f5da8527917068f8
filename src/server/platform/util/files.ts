import { closeSync, fsyncSync, openSync, renameSync, writeFileSync } from 'node:fs';
import { mkdir, open, readdir, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** The path of a file that the build put beside the server, such as the guest or a Perl script. */
export function shipped(name: string): string {
  return fileURLToPath(new URL(name, import.meta.url));
}

/** Replaces a file atomically and durably. Only the server's user can read it. */
export function writePrivately(path: string, content: string): void {
  writeFileSync(`${path}.new`, content, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
  const folder = openSync(dirname(path), 'r');
  try {
    fsyncSync(folder);
  } finally {
    closeSync(folder);
  }
}

/** Makes a file's bytes, or the names in a folder, survive a power cut. */
export async function fsyncPath(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}

/** Makes a private folder, and those above it, so that they survive a power cut. */
export async function makeFolderDurably(path: string): Promise<void> {
  const first = await mkdir(path, { recursive: true, mode: 0o700 });
  for (let made = path; first && made.length >= first.length; made = dirname(made)) await fsyncPath(dirname(made));
}

async function fsyncTree(folder: string): Promise<void> {
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) await fsyncTree(join(folder, entry.name));
    else if (entry.isFile()) await fsyncPath(join(folder, entry.name));
  }
  await fsyncPath(folder);
}

/** Renames a folder that the server filled. After a power cut, it has either all its content or not its name. */
export async function placeFolder(draft: string, folder: string): Promise<void> {
  await fsyncTree(draft);
  await rename(draft, folder);
  await fsyncPath(dirname(folder));
}
