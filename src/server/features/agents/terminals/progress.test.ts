import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { HookEvent, ScreenState } from '../adapters/program.js';
import {
  afterExit,
  afterHook,
  afterScreen,
  DELAY_MS,
  initial,
  statusChangesAt,
  statusOf,
  withKeyAction,
} from './progress.js';

const screens = fc.constantFrom<ScreenState>('prompt', 'draft', 'busy', 'question', 'unknown');
const hooks = fc.constantFrom<HookEvent>(
  { is: 'working' },
  { is: 'asking' },
  { is: 'lingering' },
  { is: 'ended', result: 'r' },
  { is: 'ended', error: 'e' },
);
const event = fc.record({
  ms: fc.constantFrom(10, 800, 3000, 40_000),
  screen: screens,
  hook: fc.option(hooks, { freq: 2 }),
  urgent: fc.option(fc.boolean(), { freq: 2 }),
});

/** Plays events as the controller would, and returns the state and each move with what the screen then showed. */
function play(events, [progress, now] = [initial(0), 0]) {
  const moves = [];
  for (const { ms, screen, hook, urgent } of events) {
    now += ms;
    if (hook) progress = afterHook(progress, hook, true, now);
    const seen = afterScreen(progress, screen, now);
    progress = withKeyAction(seen, screen, urgent == null ? undefined : { id: 'j', title: 't', urgent }, now);
    if (progress.move) moves.push({ is: progress.move.is, screen, from: seen.phase });
    progress = { ...progress, move: null };
  }
  return { progress, now, moves };
}

test('whatever happens, a task is typed only at a free prompt, and an idle program is never interrupted', () => {
  fc.assert(
    fc.property(fc.array(event, { maxLength: 60, size: 'max' }), (events) => {
      for (const { is, screen, from } of play(events).moves) {
        expect(['prompt', 'draft'].includes(screen), `${is} at ${screen}`).toBe(is !== 'interrupt');
        if (is === 'offer') expect(from).toBe('ready');
        if (is === 'wipe') expect(screen).toBe('draft');
      }
    }),
    { numRuns: 500 },
  );
});

test('no state is stuck: a program that ends its turn and shows its prompt takes the next task', () => {
  fc.assert(
    fc.property(fc.array(event, { maxLength: 40, size: 'max' }), (events) => {
      const { progress, now } = play(events);
      const calm = [
        { ms: 10, screen: 'prompt', hook: { is: 'ended' } },
        ...Array(3).fill({ ms: 1000, screen: 'prompt', urgent: false }),
      ];
      expect(play(calm, [progress, now]).moves[0]).toMatchObject({ is: 'offer' });
    }),
  );
});

test('the status changes with no write only when statusChangesAt says, so that a waiter can sleep until then', () => {
  fc.assert(
    fc.property(fc.array(event), (events) => {
      const { progress, now } = play(events);
      const last = Math.min(statusChangesAt(progress, now) - 1, now + 1e9);
      expect(statusOf(progress, 0, last)).toBe(statusOf(progress, 0, now));
    }),
  );
  expect(statusOf(initial(0), 0, statusChangesAt(initial(0), 0))).toBe('waiting');
});

test('an exit is one last ending', () => {
  fc.assert(
    fc.property(fc.array(event), fc.array(event), (before, after) => {
      const { progress, now } = play(before);
      const later = play(after, [afterExit(progress, { exit_code: 3, error: 'e' }, now), now]);
      expect([later.progress.endings, statusOf(later.progress, 0, later.now), later.moves]).toEqual([
        progress.endings + 1,
        'error',
        [],
      ]);
    }),
  );
});

test('an agent that goes quiet with no hook has failed, unless its work goes on in the background', () => {
  const after = (...reported: HookEvent[]) => {
    const quiet = [10, DELAY_MS.lateHook].map((ms) => ({ ms, screen: 'prompt' }));
    const { progress, now } = play([...reported.map((hook) => ({ ms: 10, screen: 'busy', hook })), ...quiet]);
    return statusOf(progress, 0, now);
  };
  expect(after({ is: 'working' })).toBe('error');
  expect(after({ is: 'working' }, { is: 'lingering' })).toBe('running');
  expect(after({ is: 'working' }, { is: 'ended' })).toBe('done');
});
