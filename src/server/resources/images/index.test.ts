import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { buildImage } from '../../../../test/support/images.js';
import { serving } from '../../../../test/support/registry.js';
import { listen } from '../../../../test/support/upstream.js';
import { LIMITS } from '../../../api/limits.js';
import { openDatabase } from '../../platform/database/database.js';
import { createPlatform } from '../../platform/index.js';
import { createDialler } from '../../platform/net/dialler.js';
import { ensureOwner } from '../auth/owner.js';
import { createImages } from './index.js';
import { unrecordedLayers } from './rows.js';

function layersIn(present: Set<string>) {
  return {
    add: (id, tar) => buffer(tar).then(() => void present.add(id)),
    has: async (id) => present.has(id),
    list: async () => [...present],
    remove: async (id) => void present.delete(id),
  };
}

test('resolve pulls once, for those who may, and keeps the layers until it is disposed', async () => {
  const dataDir = mkdtempSync(join(tmpdir(), 'sandpen-images-'));
  const db = await openDatabase({ file: join(dataDir, 'db') }, () => {});
  onTestFinished(() => db.destroy().then(() => rmSync(dataDir, { recursive: true })));
  const { signal } = new AbortController();
  const settings = { 'allow-private': ['127.0.0.0/8'], 'max-allow': ['*'], 'disk-reserve': 0, 'max-upload': 1e9 };
  const base = createPlatform({ db, clock: Date, log: console, settings, serverId: 'one', ports: [], signal });
  await ensureOwner(base, join(dataDir, 'owner.key'));
  const key = await db.selectFrom('keys').selectAll().executeTakeFirstOrThrow();
  const caller = { org_id: key.org_id, key_id: key.id, scopes: ['environments:write'], secrets: [], allow: null };
  const reader = { ...caller, scopes: ['boxes:write'] };

  const present = new Set(['snapshot']);
  const driver = {
    capabilities: {},
    disks: { layers: layersIn(present) },
    host: { free: async () => ({ disk: 1e9 }) },
  };
  const parts = { driver, dataDir, dialler: createDialler(base, {}), vault: { find: async () => [] } };
  const images = createImages(base, {
    ...parts,
    unused: async (ids) => (await unrecordedLayers(db, ids)).filter((id) => id !== 'snapshot'),
  });
  const image = await buildImage([[{ name: 'a' }], [{ name: 'b' }], [{ name: 'a' }]], { env: ['A=1'] });
  const { server, port } = await listen(createServer(serving(image)));
  const ref = `127.0.0.1:${port}/app`;
  const asked = [];
  server.on('request', ({ url }) => asked.push(url));

  await expect(images.resolve(reader, ref, signal)).rejects.toMatchObject({ code: 'not_found' });
  await expect(images.resolve({ ...caller, allow: [] }, ref, signal)).rejects.toMatchObject({ code: 'not_found' });
  await expect(images.resolve(caller, 'Not A Name', signal)).rejects.toMatchObject({ code: 'not_found' });
  expect(await images.resolve(reader, 'host', signal)).toMatchObject({ name: 'host', layers: [] });
  const held = await Promise.all([1, 2, 3].map(() => images.resolve(caller, ref, signal)));
  held.push(await images.resolve(reader, `${ref}:latest`, signal));
  expect(asked.filter((url) => url.includes('manifests'))).toHaveLength(1);
  expect(held[3]).toMatchObject({ name: ref, layers: image.ids.slice(1), variables: { A: '1' } });

  // A page that ends early is not the last, so the built-in image is not on it.
  const row = await db.selectFrom('images').selectAll().executeTakeFirstOrThrow();
  const large = { ...row, id: 'z', reference: 'large', config: '{}'.padEnd(LIMITS.pageBytes) };
  await db.insertInto('images').values(large).execute();
  expect(await images.list(caller.org_id, { limit: 10 })).toMatchObject({ items: [{ id: 'z' }], next_cursor: 'z' });
  await db.deleteFrom('images').where('id', '=', 'z').execute();

  await images.remove(caller, ref);
  for (const each of held) {
    expect(present.size).toBe(3);
    each[Symbol.dispose]();
    await images.collect();
  }
  expect([...present]).toEqual(['snapshot']);
});
