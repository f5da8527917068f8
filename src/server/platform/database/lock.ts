import Libsql from 'libsql';
import { hasCode } from '../../../api/errors.js';

/** Returns how to release it, or nothing if it is taken. The kernel releases it however its holder dies. */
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
