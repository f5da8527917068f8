import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { SandpenError } from '../../../api/errors.js';
import type { Home } from '../../../api/home.js';
import type { Settings } from '../../../api/settings.js';
import type { Blobs } from '../../platform/blobs/blobs.js';
import type { Database } from '../../platform/database/schema.js';

/** In the data folder: the workspaces that could not go back where they were. */
export const RECOVERED = 'recovered';

/** All that a restore writes in a data folder. */
export function restoredPaths({ data, ownerKeyFile }: Home): string[] {
  const database = ['', '-wal', '-shm'].map((end) => `store/sandpen.db${end}`);
  const names = [
    'layers',
    'instances',
    'workspaces',
    'orgs',
    RECOVERED,
    'bundles',
    'assets.json',
    'keys',
    'store/blobs',
    ...database,
  ];
  return [ownerKeyFile, ...names.map((name) => join(data, name))];
}

function inUse(what: string, hint: string): SandpenError {
  return new SandpenError('already_exists', `${what} is not empty, and a restore replaces nothing.`, hint);
}

export function requireNewFolder(home: Home): void {
  const found = restoredPaths(home).find(existsSync);
  if (found) throw inUse(`The data folder, which has ${found},`, 'Set SANDPEN_HOME to a new folder.');
}

export async function requireNewStores(blobs: Blobs, postgres: Database | undefined): Promise<void> {
  if (await postgres?.selectFrom('installation').select('id').executeTakeFirst())
    throw inUse('The database', 'Set SANDPEN_DATABASE_URL to a new one, or unset it to restore into SQLite.');
  for await (const _ of blobs.list())
    throw inUse('The storage', 'Give SANDPEN_STORAGE_URL a new prefix, or unset it to restore into the data folder.');
}

export function requireCompatibleSettings(settings: Settings): void {
  if (settings['keys-dir']) {
    const message = "A restore writes the backup's keys into the data folder, and --keys-dir would hide them.";
    throw new SandpenError('invalid_request', message, 'Unset it. Afterwards, copy the keys there if you wish.');
  }
  if (settings.driver !== 'local')
    throw new SandpenError('unsupported', 'A backup holds the disks of the local driver.', 'Unset --driver.');
}
