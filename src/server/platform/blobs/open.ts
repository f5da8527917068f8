import { join } from 'node:path';
import type { Settings } from '../../../api/settings.js';
import { type Blobs, openDiskBlobs } from './blobs.js';
import { openS3Blobs } from './s3.js';

export async function openBlobs(settings: Settings, dataDir: string): Promise<Blobs> {
  const url = settings['storage-url'];
  if (!url) return openDiskBlobs(join(dataDir, 'store', 'blobs'));
  return openS3Blobs(url, Math.max(settings['max-upload'], settings['max-run-output']));
}
