import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { openDiskBlobs } from '../../platform/blobs/blobs.js';
import { openDatabase } from '../../platform/database/database.js';
import { openTars } from './snapshots.js';

test('a damaged snapshot cannot be read, and its removal leaves no hash', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-tars-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const db = await openDatabase({ file: ':memory:' }, () => {});
  const tars = openTars(db, openDiskBlobs(folder));
  await tars.put('one', Readable.from([Buffer.from('a volume')]));
  expect(await text(tars.read('one'))).toBe('a volume');
  writeFileSync(join(folder, 'server/snapshots/one'), 'a vOlume');
  await expect(text(tars.read('one'))).rejects.toThrow('damaged');
  await tars.remove('one');
  expect(await db.selectFrom('blob_hashes').selectAll().execute()).toEqual([]);
});
