import { lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, join, posix } from 'node:path';
import { ignore, SandpenError } from '../api/errors.js';
import type { VolumeMount } from '../api/volumes.js';
import type { Files } from '../sdk/files.js';
import { gather } from '../sdk/pages.js';

const isOutside = (relative: string) => /^\.\.(\/|$)/.test(relative);

/** The first path in the box that a copy of `local` to `remote` would replace. */
async function findReplaced(files: Files, local: string, remote: string): Promise<string | undefined> {
  const ours = lstatSync(local, { throwIfNoEntry: false });
  const theirs = ours && (await files.stat(remote, { follow: false }).catch(ignore('not_found')));
  if (!ours || !theirs) return undefined;
  if (!ours.isDirectory() || theirs.type !== 'directory') return remote;
  const present = new Set((await gather((page) => files.list(remote, page))).items.map(({ name }) => name));
  for (const name of readdirSync(local).filter((each) => present.has(each))) {
    const found = await findReplaced(files, join(local, name), posix.join(remote, name));
    if (found) return found;
  }
  return undefined;
}

/** Refuses an upload to `cwd` that would replace a file of a volume, which no checkpoint could bring back. */
export async function requireNothingReplaced(
  files: Files,
  cwd: string,
  upload: string,
  mounts: VolumeMount[],
): Promise<void> {
  const isFolder = statSync(upload).isDirectory();
  const target = isFolder ? cwd : posix.join(cwd, basename(upload));
  // The final `/.` follows a link to the folder, as the upload does.
  const source = isFolder ? `${upload}/.` : upload;
  for (const { name, path } of mounts) {
    const below = posix.relative(target, path);
    const isInside = !isOutside(posix.relative(path, target));
    if (!isInside && (isOutside(below) || !isFolder)) continue;
    const replaced = await (isInside
      ? findReplaced(files, source, target)
      : findReplaced(files, join(source, below), path));
    if (!replaced) continue;
    const hint = `Mount it at another path, or replace the file on purpose: sandpen volume cp SOURCE ${name}:/PATH`;
    throw new SandpenError(
      'already_exists',
      `The upload would replace ${replaced}, which is in the volume ${name}.`,
      hint,
    );
  }
}
