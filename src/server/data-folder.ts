import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, SandpenError } from '../contract/errors.js';
import { type Home, readIfPresent, readServerFile, type ServerFile, startOf } from '../contract/home.js';
import { tryLock } from './store/lock.js';
import { writePrivately } from './support/disk.js';
import { newSecret } from './support/ids.js';

/** One server's hold on a data folder. */
export interface DataFolder extends Disposable {
  serverId: string;
  databaseFile: string;
  /** The port that the last server here listened on, which its clients may still be trying. */
  lastPort: number | undefined;
  /** Tells this user's clients where the server is. */
  publish(server: Omit<ServerFile, 'pid' | 'started'>): void;
}

export function holdDataFolder(home: Home): DataFolder {
  const storeDir = join(home.data, 'store');
  const unlock = lock(home, storeDir);
  const identityFile = join(storeDir, 'server.json');
  const { id = newSecret().slice(0, 16), port }: { id?: string; port?: number } = JSON.parse(
    readIfPresent(identityFile) ?? '{}',
  );
  writePrivately(identityFile, JSON.stringify({ id, port }));

  let published = false;
  return {
    serverId: id,
    databaseFile: join(storeDir, 'sandpen.db'),
    lastPort: port,
    publish(server) {
      const file: ServerFile = { ...server, pid: process.pid, started: startOf(process.pid) };
      writePrivately(identityFile, JSON.stringify({ id, port: Number(new URL(server.url).port) || undefined }));
      writePrivately(home.serverFile, JSON.stringify(file));
      published = true;
    },
    [Symbol.dispose]() {
      if (published) rmSync(home.serverFile, { force: true });
      unlock();
    },
  };
}

function lock(home: Home, storeDir: string): () => void {
  let unlock: (() => void) | undefined;
  try {
    mkdirSync(storeDir, { recursive: true, mode: 0o700 });
    unlock = tryLock(join(storeDir, 'lock'));
  } catch (cause) {
    const hint = 'Set SANDPEN_HOME to a folder that this user can write.';
    throw new SandpenError('setup_failed', `The data folder ${home.data} is unusable: ${messageOf(cause)}`, hint, {
      cause,
    });
  }
  if (unlock) return unlock;
  const other = readServerFile(home);
  const where = other?.alive ? ` at ${other.url} (pid ${other.pid})` : '';
  const hint = 'Stop it with `sandpen server stop`, or set SANDPEN_HOME to another folder.';
  throw new SandpenError('already_exists', `A server already runs on ${home.data}${where}.`, hint);
}
