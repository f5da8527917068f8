/** @module-tag slow */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { LIMITS, MiB } from '../../src/api/limits.js';
import { useServer } from '../support/server.js';

// What the guest owes its box, whatever its runtime would do by default.

const server = useServer(['--pool-size', '0']);

async function* zeros(mebibytes: number) {
  for (let count = 0; count < mebibytes; count++) yield Buffer.alloc(MiB);
}

test("Bun's settings in the box's files do not reach the guest", async () => {
  const box = await server.box();
  const files = {
    '/bunfig.toml': 'preload = ["/planted.js"]',
    '/root/.bunfig.toml': 'preload = ["/planted.js"]',
    '/.env': 'BUN_OPTIONS=--preload=/planted.js\nFROM_FILE=yes',
    '/planted.js': 'process.exit(1)',
    '/package.json': '{"type": "module", not JSON',
    '/tsconfig.json': '{"extends": "/nowhere", not JSON',
  };
  for (const [path, text] of Object.entries(files)) await box.files.write(path, text);
  await box.stop();
  await box.wake();
  expect((await box.exec('echo "started$FROM_FILE"; env | grep ^BUN_')).stdout).toBe('started\n');
});

test('the smallest box moves ten times its memory, and its guest starts no thread, which a fork bomb would refuse', async ({
  skip,
}) => {
  skip(!(await server.client.server.status()).enforced.memory, 'this host cannot limit memory');
  const box = await server.box({ memory: `${LIMITS.minMemoryBytes / MiB}M` });
  // Ids are given in order, so a thread that has come and gone shows as a gap between two commands' ids.
  const nextId = async () => Number((await box.exec('echo $$')).stdout);
  const first = await nextId();
  const idsOfCommand = (await nextId()) - first;
  const before = await nextId();

  await box.files.write('large', zeros(320));
  let downloaded = 0;
  for await (const chunk of await box.files.stream('large')) downloaded += chunk.length;
  let printed = 0;
  for await (const { data } of (await box.spawn(['cat', 'large'])).bytes()) printed += data.length;
  expect([downloaded, printed]).toEqual([320 * MiB, 320 * MiB]);
  const tree = join(server.folder, 'tree');
  mkdirSync(tree);
  for (let count = 0; count < 500; count++) writeFileSync(join(tree, `${count}`), 'text');
  await box.files.upload(tree, 'tree');
  await box.files.download('tree', `${tree}-back`);
  await box.files.remove('tree', { recursive: true });
  await box.metrics();
  await expect(box.ports.relay(4000, new PassThrough())).rejects.toMatchObject({ code: 'port_closed' });
  // The guest collects its garbage after two quiet seconds.
  await box.exec(['sleep', '3']);

  expect((await nextId()) - before).toBe(3 * idsOfCommand);
});
