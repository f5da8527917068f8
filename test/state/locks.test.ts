import { once } from 'node:events';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { migrate } from '../../src/server/platform/database/migrate.js';
import { createLeaseBook, LEASE_MS } from '../../src/server/platform/leases.js';
import { createLocks } from '../../src/server/platform/locks.js';
import { createNotifier } from '../../src/server/platform/notifier.js';
import { FakeInstallation } from '../support/fake-server.js';

vi.mock('node:timers/promises', async (real) => {
  const timers = await real();
  return { ...timers, setTimeout: (ms, ...rest) => timers.setTimeout(ms / 100, ...rest) };
});

test.for(['another server takes it', 'the database cannot be reached'])(
  'work under a lock stops when %s',
  async (cause) => {
    await using installation = new FakeInstallation();
    const { db, clock, failpoints } = installation;
    await migrate(db);
    const stopping = new AbortController();
    onTestFinished(() => stopping.abort());
    const settings = { 'database-url': 'shared' };
    const core = { db, clock, settings, log: pino({ level: 'silent' }), serverId: 'one', signal: stopping.signal };

    const work = createLocks(
      core,
      createLeaseBook(core),
      createNotifier({ ...core, settings: {} }),
    )('job', async (held) => {
      const lost = once(held, 'abort');
      if (cause === 'another server takes it') await db.updateTable('locks').set({ lease_owner: 'two' }).execute();
      else {
        failpoints.reset();
        for (let turn = 1; turn < 1000; turn++) failpoints.arm(`db.update locks #${turn}`);
        clock.skipped += LEASE_MS + 1;
      }
      await lost;
      held.throwIfAborted();
    });
    await expect(work).rejects.toThrow(/lease/);
  },
);
