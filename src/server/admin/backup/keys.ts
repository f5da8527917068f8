import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { ignore } from '../../../api/errors.js';
import type { AddPart } from '../../../protocol/parts.js';

/** A part's name takes few characters, and may not start with a dot. */
function partNameOf(file: string): string {
  return encodeURIComponent(file).replace(/^\.|[!'()*~]/g, (char) => `%${char.charCodeAt(0).toString(16)}`);
}

export function keyFileOf(partName: string): string {
  return basename(decodeURIComponent(partName));
}

/** Every file of the keys folder. Links are followed, since a mounted secret is made of them. */
export async function addKeys(folder: string, add: AddPart): Promise<void> {
  for (const name of (await readdir(folder)).sort()) {
    const path = join(folder, name);
    if ((await stat(path).catch(ignore('ENOENT')))?.isFile()) await add(`keys/${partNameOf(name)}`, bytesOf(path));
  }
}

/** Opens nothing until it is read, so a backup that stops first leaves no stream behind. */
async function* bytesOf(path: string): AsyncGenerator<Uint8Array> {
  yield* createReadStream(path);
}
