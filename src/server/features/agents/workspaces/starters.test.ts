import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import * as files from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createStarters, STARTER_FILES } from './starters.js';

vi.mock('node:fs/promises', { spy: true });

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-starters-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

const names = Object.keys(STARTER_FILES);
const startersIn = (root: string) =>
  Object.fromEntries(
    readdirSync(root)
      .filter((name) => names.includes(name))
      .map((name) => [name, readFileSync(join(root, name), 'utf8')]),
  );

test.each(names)(
  'a layout that dies while it writes %s leaves no empty file, and the next finishes it',
  async (name) => {
    const root = join(scratch(), 'ada');
    vi.mocked(files.writeFile).mockImplementation(async (path, text) => {
      const dies = text === STARTER_FILES[name];
      writeFileSync(path as string, dies ? '' : (text as string));
      if (dies) throw new Error('killed');
    });
    await expect(createStarters(root)).rejects.toThrow('killed');
    expect(STARTER_FILES).toMatchObject(startersIn(root));

    vi.mocked(files.writeFile).mockReset();
    await createStarters(root);
    expect(startersIn(root)).toEqual(STARTER_FILES);
    expect(readdirSync(root).sort()).toEqual([...names, 'cronjobs', 'data', 'memory'].sort());
  },
);

test('a layout finishes data/repos, and follows no link and opens no pipe there', async () => {
  const folder = scratch();
  for (const path of ['half/data', 'linked', 'piped', 'outside']) mkdirSync(join(folder, path), { recursive: true });
  symlinkSync('../outside', join(folder, 'linked/data'));
  spawnSync('mkfifo', [join(folder, 'piped/data')]);
  for (const name of ['half', 'linked', 'piped']) await createStarters(join(folder, name));
  expect(readdirSync(join(folder, 'half/data'))).toEqual(['repos']);
  expect(readdirSync(join(folder, 'outside'))).toEqual([]);
});
