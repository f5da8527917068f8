import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, SandpenError } from '../../../api/errors.js';
import { readIfPresent } from '../../../api/home.js';
import { writePrivately } from '../../platform/util/files.js';

/** A folder of the server's own keys. One that the operator gave is shared, so no server may add to it. */
export interface KeyFolder {
  path: string;
  given: boolean;
}

export function keyFolderOf(given: string | undefined, dataDir: string): KeyFolder {
  return { path: given ?? join(dataDir, 'keys'), given: given !== undefined };
}

export function readKey({ path }: KeyFolder, name: string): string {
  const hint = `To add what it lacks: sandpen server keys ${path}`;
  let content: string | undefined;
  try {
    content = readIfPresent(join(path, name));
  } catch (cause) {
    const message = `${join(path, name)} cannot be read: ${messageOf(cause)}`;
    throw new SandpenError('setup_failed', message, "Let the server's user read it.", { cause });
  }
  if (content === undefined) throw new SandpenError('setup_failed', `The keys folder ${path} has no ${name}.`, hint);
  return content.trim();
}

export function lacksKey({ path, given }: KeyFolder, name: string): boolean {
  return !given && !existsSync(join(path, name));
}

export function writeKey({ path }: KeyFolder, name: string, content: string): void {
  mkdirSync(path, { recursive: true, mode: 0o700 });
  writePrivately(join(path, name), `${content.trim()}\n`);
}
