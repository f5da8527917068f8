import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openDiskBlobs } from '../../platform/blobs/blobs.js';
import { openDatabase } from '../../platform/database/database.js';
import { createPlatform } from '../../platform/index.js';
import { createBlobTracker } from '../storage/blob-tracker.js';
import { store } from './release.js';
import { shareBundles } from './shared.js';

function scratch() {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-bundles-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'source'), 'the guest');
  return { folder, contents: new Map([['guest.cjs', join(folder, 'source')]]) };
}

test('a bundle whose files a power cut emptied is stored again', async () => {
  const { folder, contents } = scratch();
  await store(contents, join(folder, 'bundle'));
  truncateSync(join(folder, 'bundle/guest.cjs'));
  await store(contents, join(folder, 'bundle'));
  expect(statSync(join(folder, 'bundle/guest.cjs')).size).toBe(9);
});

test('a damaged shared bundle is refused, until a server that has it shares it again', async () => {
  const { folder, contents } = scratch();
  const db = await openDatabase({ file: ':memory:' }, () => {});
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort());
  const settings = { 'storage-url': 's3://bucket' };
  const base = createPlatform({ db, clock: Date, log: console, serverId: 'a', settings, signal: stopping.signal });
  const blobTracker = createBlobTracker(base, openDiskBlobs(join(folder, 'blobs')));
  const list = async () => [{ hash: 'abc', version: '1.0.0', released_at: new Date().toISOString() }];
  const serverIn = (name: string) =>
    shareBundles(base, { current: 'abc', list, folderOf: () => join(folder, name) }, blobTracker);
  await store(contents, join(folder, 'first'));
  await serverIn('first').share();

  const blob = join(folder, 'blobs/server/bundles/abc');
  writeFileSync(blob, readFileSync(blob, 'latin1').replace('the guest', 'the ghost'), 'latin1');
  await expect(serverIn('second').obtain('abc')).rejects.toThrow('damaged');
  expect(existsSync(join(folder, 'second'))).toBe(false);
  await serverIn('first').share();
  await serverIn('second').obtain('abc');
  expect(readFileSync(join(folder, 'second/guest.cjs'), 'utf8')).toBe('the guest');
});
