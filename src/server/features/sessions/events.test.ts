import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BOX_STATES, canReach, hasEnded } from '../../../api/states.js';
import { stepAfter } from './events.js';

const change = fc.record({
  state: fc.constantFrom(...BOX_STATES),
  deleted_at: fc.option(fc.constant(1), { freq: 2 }),
  error: fc.constant('It broke.'),
});

test('whatever its box does, a session takes only steps that `wait` expects, and runs only when its box does', () => {
  fc.assert(
    fc.property(fc.array(change), fc.constantFrom(null, 'completed', 'cancelled'), (changes, ending) => {
      let session = { state: 'pending', reason: null, ending, idle_timeout_ms: 1000 };
      for (const box of changes) {
        const next = { ...session, ...stepAfter(session, box, 'asked') };
        expect(canReach(session.state, next.state)).toBe(true);
        expect(stepAfter(next, box, 'asked') === undefined || hasEnded(next.state)).toBe(true);
        if (box.deleted_at) expect(next.state).toBe(ending ?? 'failed');
        else if (!ending && box.state !== 'starting') expect(next.state === 'running').toBe(box.state === 'running');
        if (hasEnded(next.state)) return;
        session = next;
      }
    }),
  );
});
