import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import { type Home, readIfPresent, readServerFile, type ServerFile, startOf } from '../../api/home.js';
import { isNewer, VERSION } from '../../api/version.js';
import { releaseSpare } from './database/headroom.js';
import { writePrivately } from './util/files.js';
import { newSecret } from './util/ids.js';

/** A data folder that this process has locked. */
export interface DataFolder extends Disposable {
  serverId: string;
  databaseFile: string;
  /** The port that the last server here listened on, which its clients may still be trying. */
  lastPort: number | undefined;
  /** A restore was killed here. */
  halfRestored: boolean;
  /** While a folder is marked as restoring, no server starts on it. */
  markRestoring(restoring: boolean): void;
  /** Tells this user's clients where the server is. */
  publish(server: Omit<ServerFile, 'pid' | 'started'>): void;
}

/** What a data folder says of itself, in `store/server.json`. */
interface Identity {
  id: string;
  port?: number;
  /** The last version that served from it. */
  version?: string;
  restoring?: boolean;
}

export function holdDataFolder(home: Home, purpose: 'serve' | 'restore' = 'serve'): DataFolder {
  const storeDir = join(home.data, 'store');
  const unlock = lock(home, storeDir);
  const databaseFile = join(storeDir, 'sandpen.db');
  releaseSpare(databaseFile);
  const identityFile = join(storeDir, 'server.json');
  const identity: Identity = { id: newSecret().slice(0, 16), ...JSON.parse(readIfPresent(identityFile) ?? '{}') };
  const refusal = refusalOf(home, identity, purpose);
  if (refusal) {
    unlock();
    throw refusal;
  }
  const record = (changes: Partial<Identity>) =>
    writePrivately(identityFile, JSON.stringify(Object.assign(identity, changes)));
  record({});

  let published = false;
  return {
    serverId: identity.id,
    databaseFile,
    lastPort: identity.port,
    halfRestored: identity.restoring === true,
    markRestoring: (restoring) => record({ restoring: restoring || undefined }),
    publish(server) {
      const file: ServerFile = { ...server, pid: process.pid, started: startOf(process.pid) };
      // The version is recorded only now, so that an upgrade which fails to start can still be rolled back.
      record({ version: VERSION, port: Number(new URL(server.url).port) || undefined });
      writePrivately(home.serverFile, JSON.stringify(file));
      published = true;
    },
    [Symbol.dispose]() {
      if (published) rmSync(home.serverFile, { force: true });
      unlock();
    },
  };
}

function refusalOf({ data }: Home, { version, restoring }: Identity, purpose: string): SandpenError | undefined {
  if (version && isNewer(version)) {
    const message = `The data folder ${data} was last used by Sandpen ${version}, and this is ${VERSION}.`;
    const hint = `Install ${version} or newer, or restore an older backup into a new data folder.`;
    return new SandpenError('setup_failed', message, hint);
  }
  if (!restoring || purpose === 'restore') return undefined;
  const hint = 'Run it again: sandpen server restore FILE';
  return new SandpenError('setup_failed', `A restore into ${data} did not finish.`, hint);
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

/** Takes a file lock, and returns its release, or nothing if it is taken. The kernel releases it if the process dies. */
export function tryLock(path: string): (() => void) | undefined {
  const file = new Libsql(path);
  try {
    file.exec('pragma journal_mode = off; pragma busy_timeout = 200; begin exclusive');
    return () => file.close();
  } catch (error) {
    file.close();
    if (hasCode(error, 'SQLITE_BUSY')) return undefined;
    throw error;
  }
}
