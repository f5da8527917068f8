import { execFile } from 'node:child_process';
import { accessSync, existsSync, lstatSync, realpathSync, statSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';

// What the host keeps from its other users stays out of the copies that boxes get.

const OTHERS = { read: 0o004, enter: 0o001 };

/** Whether this process has that access to the path. */
export function canAccess(path: string, mode: number): boolean {
  try {
    accessSync(path, mode);
    return true;
  } catch {
    return false;
  }
}

function canOthersEnter(folder: string): boolean {
  return (statSync(folder).mode & OTHERS.enter) !== 0 && (folder === '/' || canOthersEnter(dirname(folder)));
}

function canOthersRead(path: string): boolean {
  const stats = lstatSync(path);
  const needed = stats.isDirectory() ? OTHERS.read | OTHERS.enter : OTHERS.read;
  return (stats.mode & needed) === needed;
}

/** Copies those of `paths` that exist, and of what is below them, all that any user of the host can read. */
export async function copyPublic(from: string, to: string, paths: string[]): Promise<void> {
  const reachable = paths.filter(
    (path) => existsSync(join(from, path)) && canOthersEnter(realpathSync(dirname(join(from, path)))),
  );
  if (reachable.length === 0) return;
  const script = `to=$1; shift; find "$@" '(' ! -perm -o=r -o -type d ! -perm -o=x ')' -prune -o -print0 |
    tar --create --null --no-recursion --files-from=- | tar --extract --directory="$to" --no-same-owner`;
  await mkdir(to, { recursive: true });
  const options = { cwd: from, env: { PATH: '/usr/bin' } };
  await promisify(execFile)('/bin/sh', ['-c', script, 'sh', to, ...reachable], options);
}

/**
 * A filter for copying the package of a program that boxes are meant to run. It leaves out npm's settings, and files that
 * are more private than the program. Where the program is private too, as under umask 077, modes are ignored.
 */
export function publicPartsOf(program: string): (path: string) => boolean {
  const trustsModes = canOthersRead(program);
  return (path) => !/^\.?npmrc$/.test(basename(path)) && (!trustsModes || canOthersRead(path));
}
