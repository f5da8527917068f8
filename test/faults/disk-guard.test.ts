import { describe, expect, test } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import { textOf } from '../support/server.js';
import { CANNOT_MOUNT, WHY_NO_MOUNT, withSmallDisk } from '../support/small-disk.js';

const WHY = "filling the server's disk";
const NO_POOL = ['--pool-size', '0'];

describe.each(['root', 'an ordinary user'])('under %s, with no flags', (who) => {
  test('a box that writes without end is stopped and told why, the others go on, and it can clean up', async ({
    skip,
  }) => {
    skip(CANNOT_MOUNT, WHY_NO_MOUNT);
    const { server, free } = await withSmallDisk({ size: '1800M', ordinaryUser: who !== 'root' });
    const { boxes, storage } = (await server.start(NO_POOL)).client;
    const [hog, neighbour] = [await boxes.create({ name: 'hog' }), await boxes.create()];
    // It writes all the time, and its files never grow.
    const busy = await neighbour.spawn('while :; do head -c 1M /dev/zero > same; sleep 0.05; done', { detach: true });

    for (const writer of [
      'cat /dev/zero > big',
      "sudo sh -c 'while head -c 4M /dev/zero >> big; do :; done'",
      'exec 3> big; rm big; cat /dev/zero >&3',
      `python3 -c 'import os; os.posix_fallocate(os.open("big", os.O_RDWR | os.O_CREAT), 0, 1 << 40)'`,
      'mkdir big; while :; do fallocate -l 16M $(mktemp -p big); done 2>&-',
    ]) {
      const { code, stderr } = await server.cli(['box', 'exec', 'hog', '--', 'sh', '-c', writer]);
      expect({ writer, code, stderr }).toEqual({ writer, code: 125, stderr: expect.stringContaining(WHY) });
      expect((await hog.refresh()).info).toMatchObject({ state: 'stopped', error: expect.stringContaining(WHY) });
      expect(free(), writer).toBeGreaterThan(64 * MiB);
      expect((await neighbour.exec('head -c 8M /dev/zero > small && rm small')).exit_code).toBe(0);
      expect((await (await hog.wake()).exec('sudo rm -rf big')).exit_code).toBe(0);
      await storage.put('object', 'stored');
    }

    const allocated = await hog.exec('fallocate -l 1G big');
    expect(allocated).toMatchObject({ exit_code: 1, stderr: expect.stringContaining('not supported') });
    expect((await hog.exec('head -c 32M /dev/zero > big && fallocate --punch-hole -l 32M big')).exit_code).toBe(0);
    expect(await textOf(busy, { follow: false })).toBe('');
    expect((await neighbour.refresh()).info).toMatchObject({ state: 'running', error: null });
  });
});

test('the reserve outlasts a client that tries again and again, and a root that writes beside its --disk', async ({
  skip,
}) => {
  skip(CANNOT_MOUNT, WHY_NO_MOUNT);
  const { server, free } = await withSmallDisk({ size: '1800M' });
  const { boxes } = (await server.start(NO_POOL)).client;
  const hog = await boxes.create();
  for (let round = 0; round < 20; round++) await expect(hog.exec(`cat /dev/zero > big${round}`)).rejects.toThrow(WHY);
  expect(free()).toBeGreaterThan(256 * MiB);
  await (await hog.wake()).exec('rm big*');

  const limited = await boxes.create({ disk: '32M' });
  await expect(
    limited.exec('cat /dev/zero > /run/sandpen/private/spool/big; sleep 60', { user: 'root' }),
  ).rejects.toThrow(WHY);
});

test('a box that uses up the inodes is stopped too', async ({ skip }) => {
  skip(CANNOT_MOUNT, WHY_NO_MOUNT);
  const { server } = await withSmallDisk({ size: '1600M', mkfs: ['-N', '32000'] });
  const box = await (await server.start(NO_POOL)).client.boxes.create();
  await expect(box.exec('n=0; while :; do true > $((n += 1)); done 2>&-')).rejects.toThrow(WHY);
});

test('a workspace on a disk of its own is guarded too', async ({ skip }) => {
  skip(CANNOT_MOUNT, WHY_NO_MOUNT);
  const { server, free } = await withSmallDisk({ size: '900M', at: 'disk' });
  await server.start([...NO_POOL, '--workspaces-dir', `${server.folder}/disk/workspaces`]);
  const { path } = await server.json(['workspace', 'create', 'ada']);
  const { box_id } = await server.client.terminals.create({ type: 'bash', dir: 'ada' });
  const box = await server.client.boxes.get(box_id);
  await expect(box.exec('cat /dev/zero > big', { cwd: path })).rejects.toThrow(WHY);
  expect(free()).toBeGreaterThan(0);
});
