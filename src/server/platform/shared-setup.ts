import { realpathSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { ignore, SandpenError } from '../../api/errors.js';
import type { Settings } from '../../api/settings.js';
import type { Blobs } from './blobs/blobs.js';
import { newSecret } from './util/ids.js';

const STORAGE_MARK = 'server/mark';
/** Raise it when a server of the version before would misread the rows that this one writes. */
const ROW_FORMAT = '2';

/** What servers must share besides their database, and what to say to one that does not. */
const SHARED = {
  format: [
    'runs a version that cannot read what this one writes',
    'Stop every older server first. Their boxes keep running.',
  ],
  boxes: [
    'runs its boxes where this one cannot reach them',
    'Stop it first. Several servers need --driver kubernetes.',
  ],
  keys: ['has other keys', 'Give every server the same --keys-dir. To make one: sandpen server keys DIR'],
  storage: ['stores its objects elsewhere', 'Give every server the same --storage-url.'],
} as const;

export type Setup = Record<keyof typeof SHARED, string>;

/** Identifies the blob store by a random value inside it. Its URL would not do: one bucket can have several. */
async function markOf(blobs: Blobs): Promise<string> {
  const found = await text(blobs.read(STORAGE_MARK)).catch(ignore('not_found'));
  if (found) return found;
  const mark = newSecret();
  await blobs.put(STORAGE_MARK, Readable.from([Buffer.from(mark)]));
  return mark;
}

export async function describeSetup(
  settings: Settings,
  dataDir: string,
  keyFingerprint: string,
  blobs: Blobs,
): Promise<Setup> {
  const boxes = settings.driver === 'local' ? `${hostname()}:${realpathSync(join(dataDir, 'instances'))}` : 'cluster';
  return { format: ROW_FORMAT, boxes, keys: keyFingerprint, storage: await markOf(blobs) };
}

/** A server that cannot see another's boxes would take them all for dead. */
export function requireSameSetup(ours: Setup, theirs: Setup): void {
  for (const part of Object.keys(SHARED) as (keyof Setup)[]) {
    const [difference, hint] = SHARED[part];
    if (ours[part] !== theirs[part])
      throw new SandpenError('setup_failed', `Another server uses this database, and ${difference}.`, hint);
  }
}
