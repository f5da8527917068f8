import { readFileSync } from 'node:fs';
import { hasCode } from '../api/errors.js';
import { isPrivateKey, mustReadForKey } from './credential-contents.js';

export function holdsPrivateKey(path: string, size: number): boolean {
  try {
    return isPrivateKey(path, mustReadForKey(path, size) ? readFileSync(path, 'latin1') : undefined);
  } catch (error) {
    // If the file is to be sent, packing reports the error.
    if (hasCode(error, 'ENOENT', 'EACCES')) return isPrivateKey(path, undefined);
    throw error;
  }
}
