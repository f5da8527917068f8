import { execFile } from 'node:child_process';
import { rmSync, statfsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { hasCode, SandpenError } from '../../../api/errors.js';
import { MiB } from '../../../api/limits.js';

// A box with no disk limit can fill the disk, and to delete it the server must write. So the database's files own
// blocks beyond their ends, which no box can take. Should they run out too, the next start gives up a spare file.

/** SQLite starts its log over at 4 MB. The spare is for moving a whole log into the database, and then some. */
const ROOM = { database: 24 * MiB, log: 8 * MiB, spare: 16 * MiB };
/** An allocation that fails keeps what it got, so none is tried on a disk with less than this free. */
const NEEDED_BYTES = 128 * MiB;

const spareOf = (databaseFile: string) => join(dirname(databaseFile), 'spare');

/** Deletes the spare file. Call it at start-up before any write, since the disk may be full. */
export function releaseSpare(databaseFile: string): void {
  rmSync(spareOf(databaseFile), { force: true });
}

/** Another process allocates, since closing a descriptor of ours on the database would drop SQLite's locks. */
export async function keepHeadroom(databaseFile: string): Promise<void> {
  const { bavail, bsize } = statfsSync(dirname(databaseFile));
  if (bavail * bsize < NEEDED_BYTES) return;
  const statOf = (path: string) => statSync(path, { throwIfNoEntry: false });
  // Not every filesystem can, and the server works without.
  const allocate = (...args: string[]) => promisify(execFile)('fallocate', args).catch(() => {});

  for (const [path, room] of [
    [databaseFile, ROOM.database],
    [`${databaseFile}-wal`, ROOM.log],
  ] as const) {
    const stats = statOf(path);
    if (stats && stats.blocks * 512 - stats.size < room / 2)
      await allocate('--keep-size', `--offset=${stats.size}`, `--length=${room}`, path);
  }
  if (!statOf(spareOf(databaseFile))) await allocate(`--length=${ROOM.spare}`, spareOf(databaseFile));
}

/** Turns an unexpected error into one for the caller. Only a full disk is worth naming. */
export function explainUnforeseen(error: unknown): SandpenError {
  if (!hasCode(error, 'SQLITE_FULL', 'ENOSPC', 'EDQUOT')) return new SandpenError('internal', 'The server failed.');
  const hint = 'Delete the box that filled it: sandpen box list. If that fails too, restart the server and try again.';
  return new SandpenError('host_full', "The server's disk is full.", hint);
}
