import { expect, test } from 'vitest';
import { MiB } from '../src/api/limits.js';
import { useServer } from './support/server.js';

const server = useServer();

test('samples show the CPU and memory that a command takes, against the limits of its box', async () => {
  const box = await server.box();
  const newest = async () => (await box.metrics()).items.at(-1);
  const before = await newest();
  expect(before).toMatchObject({
    cpu_count: box.info.cpus ?? expect.any(Number),
    memory_total: box.info.memory ?? expect.any(Number),
  });
  expect(before?.memory_used).toBeLessThan(100 * MiB);

  await box.spawn(['node', '-e', `const held = Buffer.alloc(${150 * MiB}, 1); for (;;) held[0]++`]);
  await expect.poll(async () => (await newest())?.memory_used).toBeGreaterThan(150 * MiB);
  await expect.poll(async () => (await newest())?.cpu_used).toBeGreaterThan(0.05);

  const later = await box.metrics({ after: before?.time });
  expect(later.items.map(({ time }) => time)).not.toContain(before?.time);
  expect(later.items).not.toEqual([]);
  expect((await server.cli(['box', 'metrics', box.id, '--limit', '1'])).stdout).toMatch(/^TIME .*\n.* ago .*\n$/);
});

test('samples show how full a limited disk is', async ({ skip }) => {
  skip(!(await server.json(['server', 'status'])).enforced.disk, 'this host cannot limit a disk');
  const box = await server.box({ disk: '64M' });
  await box.exec('head -c 20M /dev/zero > big; sync big');
  await expect.poll(async () => (await box.metrics()).items.at(-1)?.disk_used).toBeGreaterThan(20 * MiB);
  expect((await box.metrics()).items.at(-1)?.disk_total).toBeLessThanOrEqual(64 * MiB);
});

test("the ports that the gate can reach are listed once each, and the guest's own are not", async () => {
  const box = await server.box({ allow: ['localhost:9000'] });
  expect((await box.ports.list()).items).toEqual([]);
  const listeners = "[[3000, '::1'], [3000, '127.0.0.1'], [80, '0.0.0.0'], [8080, '::'], [5000, '127.0.0.9']]";
  await box.spawn(['node', '-e', `for (const [port, host] of ${listeners}) net.createServer().listen(port, host)`]);
  await expect.poll(async () => (await box.ports.list()).items).toEqual([{ port: 80 }, { port: 3000 }, { port: 8080 }]);
  expect((await server.cli(['box', 'ports', box.id])).stdout).toBe('PORT\n80\n3000\n8080\n');
});

test('looking at metrics and ports neither keeps a box awake nor wakes it', async () => {
  const box = await server.box({ idle_timeout: 1 });
  const look = async () => [...(await box.metrics()).items, ...(await box.ports.list()).items];
  const state = async () => (await server.client.boxes.get(box.id)).info.state;
  await expect.poll(look, { interval: 5 }).toEqual([]);
  expect(await state()).toBe('paused');
  await box.stop();
  expect(await look()).toEqual([]);
  expect(await state()).toBe('stopped');
});

test('a session has the metrics and ports of its box', async () => {
  const session = await server.client.sessions.connect({ client_id: 'usage' });
  expect((await session.metrics()).items).not.toEqual([]);
  expect((await session.ports.list()).items).toEqual([]);
  await session.cancel();
  expect((await session.metrics()).items).toEqual([]);
});
