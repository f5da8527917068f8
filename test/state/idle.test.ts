import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { FakeInstallation } from '../support/fake-server.js';

const FOLLOWERS = 10;

test('an idle server makes at most 2 queries a second, and its followers make none', { tags: 'slow' }, async () => {
  await using installation = new FakeInstallation();
  const { client, run } = await installation.start({ 'pool-size': '2' });
  await run();
  const leaving = new AbortController();
  for (let index = 0; index < FOLLOWERS; index++) {
    const session = await client.sessions.connect({ client_id: `agent-${index}` });
    await session.exec('true');
    const follow = async () => {
      for await (const _ of session.events({ follow: true, signal: leaving.signal }));
    };
    follow().catch(() => {});
  }
  await expect.poll(async () => (await client.server.status()).pool.ready).toBeGreaterThanOrEqual(2);
  // The checks that follow a change are over by then.
  await sleep(2500);

  installation.failpoints.reset();
  const began = performance.now();
  await sleep(5000);
  const queries = installation.failpoints.passed.filter((step) => step.startsWith('db.'));
  leaving.abort();
  expect(queries.filter((step) => step.includes('session_events'))).toEqual([]);
  expect(queries.length, queries.join('\n')).toBeLessThanOrEqual((2 * (performance.now() - began)) / 1000);
});
