import { copyFileSync, statSync, truncateSync } from 'node:fs';
import { MiB } from '../../../api/limits.js';

const LOG_BYTES = 16 * MiB;

/** The file is this process's stderr, so it cannot be swapped for another. With no await here, no line is lost. */
export function boundLogFile(path: string): void {
  if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) <= LOG_BYTES) return;
  try {
    copyFileSync(path, `${path}.1`);
  } finally {
    truncateSync(path);
  }
}
