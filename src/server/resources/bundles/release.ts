import { createHash } from 'node:crypto';
import { createReadStream, statSync } from 'node:fs';
import { chmod, copyFile, link, mkdir, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { VERSION } from '../../../api/version.js';
import { placeFolder } from '../../platform/util/files.js';
import { sha256 } from '../../platform/util/ids.js';

/** Changes whenever one of the files does, and costs far less than their hash. */
export function stampOf(contents: Map<string, string>): string {
  const stamps = [...contents.values()].map((path) => {
    const { ino, size, mtimeMs } = statSync(path, { throwIfNoEntry: false }) ?? {};
    return [path, ino, size, mtimeMs];
  });
  return sha256(JSON.stringify([VERSION, stamps]));
}

export async function hashOf(contents: Map<string, string>): Promise<string> {
  const hash = createHash('sha256');
  for (const [name, path] of contents) {
    hash.update(`${name}\0${statSync(path).size}\0`);
    for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  }
  return hash.digest('hex');
}

/** A power cut under 0.1.0 could leave a bundle's files empty. */
function isComplete(contents: Map<string, string>, folder: string): boolean {
  const sizeOf = (path: string) => statSync(path, { throwIfNoEntry: false })?.size;
  return [...contents].every(([name, path]) => sizeOf(join(folder, name)) === sizeOf(path));
}

export async function store(contents: Map<string, string>, folder: string): Promise<void> {
  if (isComplete(contents, folder)) return;
  const draft = `${folder}.new`;
  await rm(draft, { recursive: true, force: true });
  for (const [name, path] of contents) {
    const target = join(draft, name);
    await mkdir(dirname(target), { recursive: true });
    const copy = () => copyFile(path, target).then(() => chmod(target, 0o755));
    // Linked, Bun's 160 MB are on the disk and in memory once, for every release.
    const shareable = name === 'bin/bun' && (statSync(path).mode & 0o005) === 0o005;
    await (shareable ? link(path, target).catch(copy) : copy());
  }
  await rm(folder, { recursive: true, force: true });
  await placeFolder(draft, folder);
}
