/** @module-tag slow */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { processesWith, uniqueSeconds } from './support/processes.js';
import { freshInstallation } from './support/server.js';

const NO_POOL = ['--pool-size', '0'];
const countOf = async (server) => (await server.client.boxes.list()).items.length;

test('server stop leaves boxes running, and --all stops them and deletes none', async () => {
  const server = await freshInstallation().start();
  const [box, seconds] = [await server.client.boxes.create(), uniqueSeconds()];
  await box.exec(`sleep ${seconds} &`);
  expect((await server.cli(['server', 'stop'])).code).toBe(0);
  expect([processesWith(seconds).length, server.instances.length]).toEqual([1, 1]);
  await server.start();
  await server.cli(['server', 'stop', '--all']);
  expect(processesWith(seconds)).toEqual([]);
  await server.start();
  expect((await box.refresh()).state).toBe('stopped');
});

test('--all also stops the boxes that are made while it works', async () => {
  const server = await freshInstallation().start(NO_POOL);
  async function keepCreating() {
    for (let count = 0; count < 20; count++) await server.http('POST', '/v1/boxes', { body: {} });
  }
  const creating = Promise.allSettled(Array.from({ length: 4 }, keepCreating));
  await expect.poll(() => countOf(server)).toBeGreaterThan(4);
  expect((await server.cli(['server', 'stop', '--all'])).code).toBe(0);
  await creating;
  expect(server.guestProcesses).toEqual([]);
});

test('a create that a stop cuts short is finished by the next server', async () => {
  const server = await freshInstallation().start(NO_POOL);
  const creating = server.client.boxes.create();
  await expect.poll(() => server.instances, { interval: 5 }).toHaveLength(1);
  await server.kill('SIGTERM');
  await server.start(NO_POOL);
  expect((await (await creating).exec('echo up')).stdout).toBe('up\n');
  expect([await countOf(server), server.instances.length]).toEqual([1, 1]);
});

test('a helper box that reads cron jobs goes with its server', async () => {
  const server = await freshInstallation().start(NO_POOL);
  const { path } = await server.client.workspaces.create({ name: 'desk' });
  await expect.poll(() => server.instances).toEqual([]);
  // A helper is short-lived, and each edit brings another.
  function editAndLook() {
    writeFileSync(join(path, 'cronjobs/yearly'), 'schedule: 0 0 1 1 *\ntype: bash\n\ntrue\n');
    return server.instances;
  }
  await expect.poll(editAndLook, { interval: 5 }).toHaveLength(1);
  await server.kill('SIGTERM');
  expect([server.instances, server.guestProcesses]).toEqual([[], []]);
});
