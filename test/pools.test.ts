import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { buildImage, layersFolder, ociArchive } from './support/images.js';
import { useServer } from './support/server.js';

// test/state/pools.test.ts has the rules. These are the parts that need real boxes, or the CLI.

const server = useServer();
const BUSYBOX = '/usr/bin/busybox';
const pools = async () => (await server.client.server.status()).pools;

test('an image with no shell earns a pool, whose boxes are whole, and its removal leaves nothing', async ({ skip }) => {
  skip(!existsSync(BUSYBOX), 'busybox-static is not installed');
  const { boxes, images } = server.client;
  const image = await buildImage([[{ name: 'bin/cat', mode: 0o755, content: readFileSync(BUSYBOX) }]]);
  await images.import(await ociArchive(image), { name: 'bare' });
  for (const _ of [1, 2]) await (await boxes.create({ image: 'bare' })).delete();
  await expect.poll(async () => (await pools())[0]?.ready).toBeGreaterThan(0);

  const box = await boxes.create({ image: 'bare' });
  expect(await pools()).toMatchObject([{ image: 'bare', hits: 1, misses: 2 }]);
  await box.files.write('file', 'text\n');
  expect((await box.exec(['cat', 'file', '/etc/passwd'])).stdout).toMatch(/^text\nroot:.*\nuser:/);
  await box.stop();
  expect((await box.exec(['cat', 'file'])).stdout).toBe('text\n');

  await box.delete();
  await images.remove('bare');
  await expect.poll(() => [readdirSync(layersFolder(server.home)), server.instances.length]).toEqual([[], 1]);
});

test('the CLI pins a pool, shows it, and lifts the pin', async () => {
  await (await server.box()).promote({ name: 'app' });
  expect(await server.json(['environment', 'set', 'app', '--pool', '2'])).toMatchObject({ pool: 2 });
  await expect.poll(pools).toMatchObject([{ environment: 'app', ready: 2 }]);
  expect((await server.cli(['server', 'status'])).stdout).toMatch(/^environment app .* 2 of 2 +0 +0 +pinned$/m);
  const refused = await server.cli(['environment', 'set', 'app', '--pool', '101']);
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('from 0 to 100, or auto') });
  expect((await server.cli(['environment', 'set', 'app', '--pool', 'auto'])).stdout).toMatch(/^pool +auto$/m);
  await expect.poll(pools).toEqual([]);
});
