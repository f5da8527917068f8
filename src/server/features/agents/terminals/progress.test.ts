import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Sight, Sign } from '../adapters/program.js';
import { afterExit, afterSight, afterSign, initial, PATIENCE_MS, statusOf, withMove } from './progress.js';

const sights = fc.constantFrom<Sight>('prompt', 'draft', 'busy', 'question', 'unknown');
const signs = fc.constantFrom<Sign>(
  { is: 'working' },
  { is: 'asking' },
  { is: 'lingering' },
  { is: 'ended', result: 'r' },
  { is: 'ended', error: 'e' },
);
const event = fc.record({
  ms: fc.constantFrom(10, 800, 3000, 40_000),
  sight: sights,
  sign: fc.option(signs, { freq: 2 }),
  urgent: fc.option(fc.boolean(), { freq: 2 }),
});

/** Plays events as the attendant would, and returns the state and each move with what the screen then showed. */
function play(events, [progress, now] = [initial(0), 0]) {
  const moves = [];
  for (const { ms, sight, sign, urgent } of events) {
    now += ms;
    if (sign) progress = afterSign(progress, sign, true, now);
    const seen = afterSight(progress, sight, now);
    progress = withMove(seen, sight, urgent == null ? undefined : { id: 'j', title: 't', urgent }, now);
    if (progress.move) moves.push({ is: progress.move.is, sight, from: seen.phase });
    progress = { ...progress, move: null };
  }
  return { progress, now, moves };
}

test('whatever happens, a task is typed only at a free prompt, and an idle program is never interrupted', () => {
  fc.assert(
    fc.property(fc.array(event, { maxLength: 60, size: 'max' }), (events) => {
      for (const { is, sight, from } of play(events).moves) {
        expect(['prompt', 'draft'].includes(sight), `${is} at ${sight}`).toBe(is !== 'interrupt');
        if (is === 'offer') expect(from).toBe('ready');
        if (is === 'wipe') expect(sight).toBe('draft');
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
        { ms: 10, sight: 'prompt', sign: { is: 'ended' } },
        ...Array(3).fill({ ms: 1000, sight: 'prompt', urgent: false }),
      ];
      expect(play(calm, [progress, now]).moves[0]).toMatchObject({ is: 'offer' });
    }),
  );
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
  const after = (...said: Sign[]) => {
    const quiet = [10, PATIENCE_MS.lateHook].map((ms) => ({ ms, sight: 'prompt' }));
    const { progress, now } = play([...said.map((sign) => ({ ms: 10, sight: 'busy', sign })), ...quiet]);
    return statusOf(progress, 0, now);
  };
  expect(after({ is: 'working' })).toBe('error');
  expect(after({ is: 'working' }, { is: 'lingering' })).toBe('running');
  expect(after({ is: 'working' }, { is: 'ended' })).toBe('done');
});
