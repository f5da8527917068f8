import fc from 'fast-check';
import { expect, test } from 'vitest';
import { share } from './queue.js';

test('with one place, the org that was served longest ago goes next, however old the backlog of another', () => {
  const big = { waiting: ['r1', 'r2', 'r3'], running: 0, served_at: 20 };
  expect(share(1, 0, [big, { waiting: ['r9'], running: 0, served_at: 10 }])).toEqual(['r9']);
});

test('no place stays empty, each org keeps its order, and none gets two ahead of one that waits', () => {
  const org = fc.record({ queued: fc.integer({ min: 1, max: 9 }), running: fc.nat(4), served_at: fc.nat(3) });
  fc.assert(
    fc.property(fc.nat(12), fc.array(org, { maxLength: 5 }), (places, orgs) => {
      const all = orgs.map((each, at) => ({
        ...each,
        waiting: Array.from({ length: each.queued }, (_, n) => `r${n}${at}`),
      }));
      const chosen = share(places + all.reduce((sum, { running }) => sum + running, 0), 0, all);
      expect(chosen).toHaveLength(Math.min(places, all.flatMap(({ waiting }) => waiting).length));
      const after = all.map((each) => ({ ...each, got: chosen.filter((id) => each.waiting.includes(id)) }));
      const least = Math.min(
        ...after.filter((each) => each.got.length < each.queued).map((each) => each.running + each.got.length),
      );
      for (const { got, waiting, running } of after) {
        expect(got).toEqual(waiting.slice(0, got.length));
        if (got.length > 0) expect(running + got.length).toBeLessThanOrEqual(least + 1);
      }
    }),
  );
});

test('an org whose long runs hold every place leaves another its share, and gets no more itself', () => {
  const big = { waiting: ['r1'], running: 4, served_at: 20 };
  const small = { waiting: ['r7', 'r8', 'r9'], running: 0, served_at: 0 };
  expect(share(4, 0, [big, small])).toEqual([]);
  expect(share(4, 4, [big, small])).toEqual(['r7', 'r8']);
  expect(share(4, 4, [big])).toEqual([]);
});

test('through any history, the bounds hold, and an org is below its share of long runs only at the upper bound', () => {
  const event = fc.record({ kind: fc.constantFrom('submit', 'submit', 'end', 'age'), org: fc.nat(3) });
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 6 }), fc.array(event, { maxLength: 80, size: 'max' }), (max, events) => {
      const orgs = Array.from({ length: 4 }, () => ({ waiting: [] as string[], running: 0, long: 0, served_at: 0 }));
      const total = (field: 'running' | 'long') => orgs.reduce((sum, org) => sum + org[field], 0);
      for (const [now, { kind, org: index }] of events.entries()) {
        const org = orgs[index];
        if (kind === 'submit') org.waiting.push(`r${1000 + now}`);
        if (kind === 'age') for (const each of orgs) each.long = each.running;
        if (kind === 'end') org.running = Math.max(0, org.running - 1);
        if (kind === 'end') org.long = Math.max(0, org.long - 1);

        const active = orgs.filter(({ running, waiting }) => running + waiting.length > 0);
        const fairShare = Math.max(1, Math.floor(max / active.length));
        for (const id of share(max, total('long'), active)) {
          const owner = active.find(({ waiting }) => waiting[0] === id);
          owner.waiting.shift();
          owner.running++;
          owner.served_at = now;
          if (total('running') <= max) continue;
          expect(owner.running).toBeLessThanOrEqual(fairShare);
          expect(total('running')).toBeLessThanOrEqual(max + total('long'));
        }

        expect(total('running')).toBeLessThanOrEqual(2 * max);
        for (const { running, waiting } of active) {
          expect(running).toBeLessThanOrEqual(max);
          if (waiting.length > 0) expect(total('running')).toBeGreaterThanOrEqual(max);
          if (waiting.length > 0 && running < fairShare && total('long') >= max) expect(total('running')).toBe(2 * max);
        }
      }
    }),
  );
});
