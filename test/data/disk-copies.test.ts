import { existsSync, mkdirSync, readdirSync, statfsSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import { layersFolder } from '../support/images.js';
import { launch, succeed } from '../support/processes.js';
import { CLI, freshInstallation } from '../support/server.js';

const NO_POOL = ['--pool-size', '0'];
/** With these options, ext4 writes nothing early that it was not asked to. */
const NEW_DISK = 'mkfs.ext4 -q -m0 "$1.ext4" 600M; mount -o loop,commit=600,noauto_da_alloc "$1.ext4" "$1"';
/** A copy of the image holds only what has reached the device. */
const CUT_POWER =
  'cp --sparse=always "$1.ext4" "$1.cut"; umount "$1"; mv "$1.cut" "$1.ext4"; mount -o loop "$1.ext4" "$1"';

beforeEach(({ skip }) =>
  skip(process.getuid() !== 0 || !existsSync('/dev/loop-control'), 'mounting a disk takes root and loop devices'),
);

/** An installation whose data folder and `other` folder are small disks, in a mount namespace of the test's own. */
async function onSmallDisks() {
  const holder = launch(['unshare', '--mount', '--propagation=private', 'sh', '-c', 'echo entered; exec cat'], {
    input: 'open',
  });
  onTestFinished(() => void holder.child.stdin.end());
  await holder.printed('entered');
  const enter = ['nsenter', `--target=${holder.child.pid}`, '--mount'];
  const shell = (script: string, path: string) => succeed([...enter, 'sh', '-ec', script, 'sh', path]);
  const server = freshInstallation();
  const other = join(server.folder, 'other');
  for (const folder of [server.home, other]) {
    mkdirSync(folder);
    await shell(NEW_DISK, folder);
  }
  // Outside the namespace, the folder under the mount leads to what the tests look at.
  for (const name of ['owner.key', 'server.json', 'instances', 'layers'])
    symlinkSync(`/proc/${holder.child.pid}/root${server.home}/${name}`, join(server.home, name));
  server.serverCli = [...enter, ...CLI];
  server.env.SANDPEN_DISK_RESERVE = '16M';
  return { server, other, shell };
}

test('a backup file and a restore both survive a power cut', async () => {
  const original = freshInstallation();
  await original.start([...NO_POOL, '--workspaces-dir', join(original.folder, 'repo')]);
  const box = await original.client.boxes.create({ disk: '32M' });
  await box.files.write('note', 'of the box');
  const { key } = await original.client.storage.put('object', 'stored');
  await original.client.workspaces.create({ name: 'desk' });
  const starter = await succeed(['cat', join(original.folder, 'repo/desk/SOUL.md')]);

  const { server, other, shell } = await onSmallDisks();
  const file = join(other, 'backup.tar.gz');
  await succeed([...server.serverCli, 'server', 'backup', file], { env: original.env });
  await shell(CUT_POWER, other);
  server.env.SANDPEN_WORKSPACES_DIR = join(other, 'repo');
  await succeed([...server.serverCli, 'server', 'restore', file], { env: server.env });
  for (const disk of [server.home, other]) await shell(CUT_POWER, disk);

  const { client } = await server.start(NO_POOL);
  expect(await client.boxes.at(box.id).files.readText('note')).toBe('of the box');
  expect(await client.storage.readText(key)).toBe('stored');
  expect(await shell('cat "$1"/repo/desk/SOUL.md', other)).toBe(starter);
});

test('a copy for which the disk has no room fails with host_full, and leaves nothing', async () => {
  const { server } = await onSmallDisks();
  const box = await (await server.start(NO_POOL)).client.boxes.create();
  function free() {
    const { bavail, bsize } = statfsSync(join(server.home, 'layers'));
    return bavail * bsize;
  }
  // The copy would fit, but only in the last 20 MiB.
  await box.exec(`head -c ${Math.floor(free() / 2) - 10 * MiB} /dev/zero > large; sync large`);
  const before = free();

  await expect(box.fork()).rejects.toMatchObject({ code: 'host_full' });
  await expect(box.promote({ name: 'live', live: true })).rejects.toMatchObject({ code: 'host_full' });
  expect(readdirSync(layersFolder(server.home))).toEqual([]);
  await expect.poll(free).toBeGreaterThan(before - 5 * MiB);
  await box.exec('rm large');
  expect(await box.fork()).toHaveLength(1);
});
