import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openDatabase } from '../../../platform/database/database.js';
import { openHelper, runScript } from '../workspaces/helper.js';
import { jobsOf, scan } from './index.js';

// A real helper box cannot be made to answer just after the lock's lease has lapsed.
vi.mock('../workspaces/helper.js');

test('a scan that loses its lock stops its helper box and stores nothing, and the next one reads the files', async () => {
  const root = mkdtempSync(join(tmpdir(), 'sandpen-scan-'));
  mkdirSync(join(root, 'cronjobs'));
  const db = await openDatabase({ file: join(root, 'db') }, () => {});
  onTestFinished(() => db.destroy().then(() => rmSync(root, { recursive: true })));
  await db.insertInto('orgs').values({ id: 'org', name: 'org', created_at: 0 }).execute();
  const place = { org_id: 'org', name: 'main', root };
  const scanUnder = (held: AbortSignal) =>
    scan(
      { db, clock: Date, log: { warn() {} }, notifier: { notify() {} }, exclusively: (_, work) => work(held) },
      place,
    );

  const lease = new AbortController();
  vi.mocked(openHelper).mockResolvedValue({ async [Symbol.asyncDispose]() {} });
  vi.mocked(runScript).mockImplementation(async () => {
    lease.abort(new Error('The lease is lost.'));
    return 'l 5 link\0';
  });
  await expect(scanUnder(lease.signal)).rejects.toThrow('The lease is lost.');
  expect(vi.mocked(openHelper).mock.calls[0][1].signal.aborted).toBe(true);
  expect(await jobsOf(db, place).execute()).toEqual([]);

  await scanUnder(new AbortController().signal);
  expect(await jobsOf(db, place).execute()).toMatchObject([{ file: 'link' }]);
});
