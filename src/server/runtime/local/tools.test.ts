import { mkdirSync, mkdtempSync, readdirSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createTools, pruneTools } from './tools.js';

const daysAgo = (days: number) => new Date(Date.now() - days * 86_400_000);

test('a copy goes once the program has changed and no box that may run it is left, or after 30 days', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-tools-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const tools = join(folder, 'tools');
  mkdirSync(tools);
  vi.stubEnv('PATH', folder);
  const lend = createTools(tools, async () => {});
  const copies: string[] = [];
  for (const days of [40, 10, 2, 50]) {
    writeFileSync(join(folder, 'agent'), 'x'.repeat(days), { mode: 0o755 });
    copies.push((await lend('agent')).split('/').at(-3));
    utimesSync(join(tools, copies.at(-1)), daysAgo(days), daysAgo(days));
  }
  const left = async (oldestStart: number) => {
    await pruneTools(tools, oldestStart);
    return copies.map((name) => readdirSync(tools).includes(name));
  };
  expect(await left(+daysAgo(100))).toEqual([false, true, true, true]);
  expect(await left(+daysAgo(5))).toEqual([false, false, true, true]);
  await lend('agent');
  rmSync(join(folder, 'agent'));
  expect(await left(Infinity)).toEqual([false, false, false, true]);
});

test('a program that lies under node_modules, but in no package, is copied alone', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-tools-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const bin = join(folder, 'node_modules/.cache/bin');
  mkdirSync(bin, { recursive: true });
  for (const name of ['agent', 'neighbour']) writeFileSync(join(bin, name), '', { mode: 0o755 });
  vi.stubEnv('PATH', bin);
  const copy = (await createTools(folder, async () => {})('agent')).split('/').at(-3);
  expect(readdirSync(join(folder, copy, 'files'))).toEqual(['agent']);
});
