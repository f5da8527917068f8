import type { Readable } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { MiB } from '../../../api/limits.js';

const EVERY_BYTES = 4 * MiB;

setFlagsFromString('--expose-gc');
const collect: (options: { type: 'minor' }) => void = runInNewContext('gc');

/**
 * A relay leaves dead buffers behind and hardly any objects, so V8 finds no cause for its cheap young collections, and
 * ends up marking the whole heap for every 64 MB. Asking for a young one now and then is several times cheaper.
 */
export function collectBehind(source: Readable): void {
  let bytes = 0;
  source.on('data', ({ length }) => {
    bytes += length;
    if (bytes < EVERY_BYTES) return;
    bytes = 0;
    collect({ type: 'minor' });
  });
}
