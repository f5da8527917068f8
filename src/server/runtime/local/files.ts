import { access, readFile } from 'node:fs/promises';

export function succeeds(work: Promise<unknown>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

export function exists(path: string): Promise<boolean> {
  return succeeds(access(path));
}

/** A file that cannot be read, for whatever reason, counts as empty. */
export function readText(path: string): Promise<string> {
  return readFile(path, 'utf8').catch(() => '');
}
