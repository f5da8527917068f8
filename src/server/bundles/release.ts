import { createHash } from 'node:crypto';
import { createReadStream, existsSync, statSync } from 'node:fs';
import { chmod, copyFile, link, mkdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { readIfPresent } from '../../contract/home.js';
import { VERSION } from '../../contract/version.js';
import { writePrivately } from '../support/disk.js';
import { sha256 } from '../support/ids.js';
import { bundleContents } from './contents.js';

interface Assets {
  /** The hash of the bundle that boxes start with. */
  bundle: string;
  /** The sizes and times of the files that it was made from. While they hold, nothing needs hashing again. */
  source: string;
}

/** Stores the bundle that this Sandpen ships under its hash, and returns its folder. */
export async function releaseBundle(dataDir: string): Promise<string> {
  const [assetsFile, bundlesDir] = [join(dataDir, 'assets.json'), join(dataDir, 'bundles')];
  const contents = await bundleContents();
  const stamps = [...contents.values()].map((path) => {
    const { ino, size, mtimeMs } = statSync(path);
    return [path, ino, size, mtimeMs];
  });
  const source = sha256(JSON.stringify([VERSION, stamps]));

  const known: Partial<Assets> = JSON.parse(readIfPresent(assetsFile) ?? '{}');
  const bundle = (known.source === source && known.bundle) || (await hashOf(contents));
  const folder = join(bundlesDir, bundle);
  if (!existsSync(folder)) await store(contents, folder);
  writePrivately(assetsFile, JSON.stringify({ bundle, source } satisfies Assets));
  return folder;
}

async function hashOf(contents: Map<string, string>): Promise<string> {
  const hash = createHash('sha256');
  for (const [name, path] of contents) {
    hash.update(`${name}\0${statSync(path).size}\0`);
    for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  }
  return hash.digest('hex');
}

async function store(contents: Map<string, string>, folder: string): Promise<void> {
  const draft = `${folder}.new`;
  await rm(draft, { recursive: true, force: true });
  for (const [name, path] of contents) {
    const target = join(draft, name);
    await mkdir(dirname(target), { recursive: true });
    const copy = () => copyFile(path, target).then(() => chmod(target, 0o755));
    // Linked, Node's 100 MB are on the disk and in memory once, for the server and every box.
    const shareable = name === 'bin/node' && (statSync(path).mode & 0o005) === 0o005;
    await (shareable ? link(path, target).catch(copy) : copy());
  }
  await rename(draft, folder);
}
