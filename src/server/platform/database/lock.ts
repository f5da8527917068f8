import Libsql from 'libsql';
import { hasCode } from '../../../api/errors.js';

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
