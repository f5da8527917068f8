import { lstat, realpath, stat } from 'node:fs/promises';
import { isAbsolute, join, relative, resolve, sep } from 'node:path';
import { ignore, SandpenError } from '../api/errors.js';

export async function openFolder(path: string): Promise<string> {
  if ((await stat(path).catch(ignore('ENOENT', 'ENOTDIR')))?.isDirectory()) return realpath(path);
  throw new SandpenError('invalid_request', `${path} is not a folder.`, 'Give --files a folder that exists.');
}

/** No link is followed, since an earlier download may have made it. */
export async function pathWithin(folder: string, given: string): Promise<string> {
  const way = relative(folder, resolve(folder, given));
  const names = way.split(sep);
  const hint = `Give a path within ${folder}, with no link in it.`;
  if (names[0] === '..' || isAbsolute(way))
    throw new SandpenError('forbidden', `${given} is outside the folder.`, hint);

  let path = folder;
  for (const name of names) {
    path = join(path, name);
    const found = await lstat(path).catch(ignore('ENOENT', 'ENOTDIR'));
    if (found?.isSymbolicLink()) throw new SandpenError('forbidden', `${path} is a link.`, hint);
  }
  return path;
}
