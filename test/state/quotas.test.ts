import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { GiB, MiB } from '../../src/api/limits.js';
import { FakeInstallation } from '../support/fake-server.js';

const over = { code: 'quota_exceeded' };

async function tenant(installation: FakeInstallation, quotas) {
  const { client, clientWith } = await installation.start();
  await client.orgs.create({ name: 'team', ...quotas });
  return { owner: client, team: clientWith((await client.keys.create({ org: 'team', scopes: ['admin'] })).key) };
}

test("an org's boxes that are up stay within its memory, at a create, a fork and a wake", async () => {
  await using installation = new FakeInstallation();
  const { owner, team } = await tenant(installation, { max_memory: '1G', max_boxes: 5 });
  const usual = await team.boxes.create();
  expect(usual.info.memory).toBe(GiB / 4);
  await usual.delete();
  const first = await team.boxes.create({ memory: '1G' });
  await expect(team.boxes.create({ memory: '64M' })).rejects.toMatchObject(over);
  await expect(first.fork()).rejects.toMatchObject(over);
  await first.stop();

  const racers = await Promise.allSettled([1, 2, 3].map(() => team.boxes.create({ memory: '512M' })));
  expect(racers.filter(({ status }) => status === 'fulfilled')).toHaveLength(2);
  await expect(first.wake()).rejects.toMatchObject(over);
  await owner.boxes.create();
  expect(await owner.orgs.set('team', { max_memory: null })).toMatchObject({ max_memory: null, max_boxes: 5 });
  expect((await first.wake()).info.state).toBe('running');
});

test("an org's disks and objects stay within its disk, and no box of it goes without a limit", async () => {
  await using installation = new FakeInstallation();
  const { team } = await tenant(installation, { max_disk: GiB + 10 * MiB });
  const usual = await team.boxes.create();
  expect(usual.info.disk).toBe(258 * MiB);
  await usual.delete();
  const box = await team.boxes.create({ disk: '1G' });
  await team.storage.put('object', new Uint8Array(4 * MiB));
  await expect(team.boxes.create({ disk: '8M' })).rejects.toMatchObject(over);
  await expect(team.storage.put('more', new Uint8Array(7 * MiB))).rejects.toMatchObject(over);
  const ofUnstatedLength = Readable.from([Buffer.alloc(4 * MiB), Buffer.alloc(3 * MiB)]);
  await expect(team.storage.put('more', ofUnstatedLength)).rejects.toMatchObject(over);
  await box.delete();
  await team.storage.put('more', new Uint8Array(7 * MiB));
});

test('a size that no host could give is refused, and more CPUs than this one has means all of them', async () => {
  await using installation = new FakeInstallation();
  const { boxes } = (await installation.start()).client;
  await expect(boxes.create({ memory: '900G' })).rejects.toThrow('the server has 16G in all');
  await expect(boxes.create({ cpus: 1e12 })).rejects.toMatchObject({ code: 'invalid_request' });
  expect((await boxes.create({ cpus: 8 })).info.cpus).toBe(2);
});
