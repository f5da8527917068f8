import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Pacer } from './pacer.js';

test("a burst is spread over turns in its own order, and another caller's request does not wait for it", async () => {
  let clock = 0;
  const pacer = new Pacer(() => clock);
  const begun: string[] = [];
  const request = (caller: string, name: string) =>
    pacer.admit(caller, async () => {
      begun.push(name);
      await Promise.resolve();
      clock += 3;
    });

  const burst = Array.from({ length: 20 }, (_, index) => `a${index}`);
  for (const name of burst) {
    request('a', name);
    await Promise.resolve();
  }
  expect(begun).toEqual(['a0', 'a1']);
  request('b', 'b0');
  await nextTurn();
  expect(begun).toEqual(['a0', 'a1', 'a2', 'b0']);

  await expect.poll(() => begun.filter((name) => name !== 'b0')).toEqual(burst);
  await nextTurn();
  request('a', 'later');
  expect(begun.at(-1)).toBe('later');
});

test('requests wait while connections keep arriving, but not for long', async () => {
  let clock = 0;
  const pacer = new Pacer(() => clock);
  let begunAt: number | undefined;
  pacer.noteConnection();
  pacer.admit('a', () => {
    begunAt = clock;
  });
  for (; begunAt === undefined && clock < 1000; await nextTurn()) {
    clock += 10;
    pacer.noteConnection();
  }
  expect(begunAt).toBe(40);
});
