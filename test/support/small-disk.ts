import { chownSync, existsSync, mkdirSync, statfsSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { launch } from './processes.js';
import { CLI, freshInstallation } from './server.js';

const MOUNT =
  'at=$1 size=$2; shift 2; mkfs.ext4 -q -m0 "$@" "$at.ext4" $size && mount -o loop "$at.ext4" "$at" && echo mounted && exec cat';

export const CANNOT_MOUNT = process.getuid() !== 0 || !existsSync('/dev/loop-control');
export const WHY_NO_MOUNT = 'mounting a disk takes root and loop devices';

/**
 * An installation with a small disk, mounted in a namespace that nothing but its server enters. The disk is its data
 * folder, or else the folder `at`. `outside` leads to that folder from here.
 */
export async function withSmallDisk({ size, mkfs = [], ordinaryUser = false, at = 'home' }) {
  let holder: ReturnType<typeof launch> | undefined;
  onTestFinished(() => void holder?.child.stdin.end());
  const server = freshInstallation();
  const folder = join(server.folder, at);
  mkdirSync(folder);
  if (ordinaryUser) server.runAsOrdinaryUser();
  const mount = ['unshare', '--mount', '--propagation=private', 'sh', '-c', MOUNT, 'sh', folder, size, ...mkfs];
  holder = launch(mount, { input: 'open' });
  await holder.printed('mounted');

  const outside = `/proc/${holder.child.pid}/root${folder}`;
  const { uid, gid } = statSync(folder);
  chownSync(outside, uid, gid);
  // Outside the namespace, the folder under the mount leads to what the tests look at.
  if (at === 'home')
    for (const name of ['owner.key', 'server.json', 'instances', 'layers', 'store'])
      symlinkSync(join(outside, name), join(folder, name));
  server.serverCli = ['nsenter', `--target=${holder.child.pid}`, '--mount', ...(server.serverCli ?? CLI)];
  const free = () => statfsSync(outside).bavail * statfsSync(outside).bsize;
  return { server, outside, free };
}
