import { afterEach, expect, test, vi } from 'vitest';
import type { Attempt } from './attempt.js';
import { planDockerfile } from './dockerfile/index.js';
import { evaluate } from './evaluate.js';
import { Archive } from './plan/archive.js';

afterEach(() => void vi.restoreAllMocks());

test('other work gets a turn between instructions that wait for nothing', async () => {
  const plan = planDockerfile({ text: 'FROM host\nENV A=1\nUSER a', name: 'Dockerfile' }, Archive.empty());
  const seen: string[] = [];
  async function say(_kind: string, text: string): Promise<void> {
    seen.push(text);
    setImmediate(() => seen.push('other'));
  }
  const attempt = { request: { build_args: {} }, reach: { secrets: [] }, signal: new AbortController().signal };
  let now = Date.now();
  vi.spyOn(Date, 'now').mockImplementation(() => (now += 10));
  await evaluate({ ...attempt, log: { say } } as unknown as Attempt, plan);
  expect(seen).toEqual(['FROM host', 'other', 'ENV A=1', 'other', 'USER a']);
});
