/** @module-tag full */

import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import { expect, test, vi } from 'vitest';
import { LIMITS, MiB } from '../../src/api/limits.js';
import { peakMemory, succeed } from '../support/processes.js';
import { useServer } from '../support/server.js';
import { writeTree } from '../support/skills.js';

// The limits that take very many files or records to reach.

const server = useServer([], { NODE_OPTIONS: '--max-old-space-size=400' });
const MOST_RESIDENT_BYTES = 800 * MiB;

/** The files are hard links, which are far quicker to make and to delete. */
async function folderOf(files: number): Promise<string> {
  const folder = mkdtempSync(join(server.folder, 'folder-'));
  const fill = `for d in $(seq 10 10 ${files / 1000}); do
    mkdir $d; (cd $d; seq 1000 | xargs touch); for n in $(seq 9); do cp -al $d $d-$n; done
  done`;
  await succeed(['sh', '-ec', fill], { cwd: folder });
  return folder;
}

test('a base takes the most files, and an apply or a sync of one more writes nothing', async () => {
  vi.stubEnv('SANDPEN_HOME', server.home);
  const refusal = {
    code: 'too_large',
    message: expect.stringMatching(`^Nothing was written: .* ${LIMITS.baseFiles} files`),
    hint: expect.stringContaining('.gitignore'),
  };
  const folder = await folderOf(LIMITS.baseFiles);
  const box = await server.box();
  expect(await box.changes.upload(folder)).toEqual({ left_out: [] });

  writeTree(folder, { mine: '' });
  await expect(box.changes.sync()).rejects.toMatchObject(refusal);
  expect((await box.exec('test -e mine')).exit_code).toBe(1);
  rmSync(join(folder, 'mine'));

  await box.exec('echo new >added; rm 10/1');
  const changes = await box.changes.list();
  await expect(box.changes.apply({ changes, paths: ['added'] })).rejects.toMatchObject(refusal);
  expect(existsSync(join(folder, 'added'))).toBe(false);
  expect(await box.changes.apply({ changes })).toMatchObject({
    items: [
      { path: '10/1', change: 'deleted' },
      { path: 'added', change: 'added' },
    ],
    left_out: [],
  });
  expect(readFileSync(join(folder, 'added'), 'utf8')).toBe('new\n');
  expect(peakMemory(server.pid)).toBeLessThan(MOST_RESIDENT_BYTES);
});

test('the cache keeps the most steps, and one more pushes out the oldest', async () => {
  const { builds } = server.client;
  const build = (steps: number) =>
    builds.run({ name: 'app', dockerfile: `FROM host${'\nRUN echo x >>/log'.repeat(steps)}` });
  await build(1);

  // Running so many steps would take many minutes, so the rest are only records.
  const db = new Libsql(join(server.home, 'store/sandpen.db'));
  db.exec(`pragma busy_timeout = 5000;
    with recursive old (n) as (select 1 union all select n + 1 from old where n < ${LIMITS.cachedSteps - 2})
    insert into build_cache select n, org_id, 'old', '[]', '[]', 0, n from old, (select org_id from build_cache limit 1)`);
  db.close();

  await build(2);
  expect((await builds.cache()).entries).toBe(LIMITS.cachedSteps);
  await build(3);
  await expect.poll(async () => (await builds.cache()).entries).toBeLessThanOrEqual(LIMITS.cachedSteps);
  expect((await builds.cache()).entries).toBeGreaterThan(0.95 * LIMITS.cachedSteps);
  expect((await build(3)).cached_steps).toBe(3);
});
