import { existsSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { SandpenError } from '../../../api/errors.js';
import { readIfPresent } from '../../../api/home.js';
import { formatSize } from '../../../api/units.js';
import { createSemaphore } from '../../platform/util/async.js';
import type { Boot } from '../driver.js';
import { allocateLimitedDisk, hasLimitedDisk, makeLimitedDisk, unallocatedBytes } from './disk.js';
import { guardDisk } from './disk-guard.js';
import { FreeSpace } from './free-space.js';
import type { Host } from './instance.js';
import type { Mount } from './spec.js';

/** On a filesystem that holds only shared folders, the reserve is at most this share. */
const SHARED_RESERVE = 1 / 20;

interface Options {
  dataDir: string;
  /** 0 turns the guard off. */
  reserve: number;
  log: Logger;
  signal: AbortSignal;
}

/** Keeps boxes from filling the host's disks. A `--disk` takes its room at the start, and a guard watches the rest. */
export interface DiskProtection {
  space: FreeSpace;
  /** Call it before each start. */
  prepare(instance: string, boot: Boot): Promise<void>;
  evictionOf(instance: string): string | undefined;
  forget(instance: string): void;
}

function deviceOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.dev;
}

/** The shared folders of an instance that an earlier server started. Each is mounted at its own path. */
function sharedFoldersIn(folder: string): string[] {
  try {
    const { mounts }: { mounts: Mount[] } = JSON.parse(readIfPresent(join(folder, 'boot/config.json')) ?? '');
    return mounts.filter(({ source }) => /\/shared-\d+$/.test(source)).map(({ destination }) => destination);
  } catch {
    return []; // It is stopped, or a crash damaged the file.
  }
}

export function protectDisks(host: Host, { dataDir, reserve, log, signal }: Options): DiskProtection {
  const space = new FreeSpace(host.instancesDir, { path: join(dataDir, 'ballast'), reserve });
  const evictions = new Map<string, string>();
  const sharedFolders = new Map<string, string[]>();
  const guarded = new Set<number | undefined>();
  // Two that each fit the free space may not fit it together.
  const oneAtATime = createSemaphore(1);

  function hasReservedDisk(instance: string): boolean {
    const folder = join(host.instancesDir, instance);
    return hasLimitedDisk(folder) && unallocatedBytes(folder) === 0;
  }

  /** Where an instance can write without a bound. Its root can write in the spool, which lies outside its disk. */
  function unboundedFolders(instance: string): string[] {
    const own = join(host.instancesDir, instance, hasReservedDisk(instance) ? 'boot/spool' : '');
    return [own, ...(sharedFolders.get(instance) ?? [])];
  }

  const hasOwnDisk = (instance: string) => hasReservedDisk(instance) && !sharedFolders.get(instance)?.length;

  function guard(path: string, on: FreeSpace, kept: number): void {
    const device = deviceOf(path);
    guarded.add(device);
    if (kept === 0) return;
    const foldersOf = (instance: string) => unboundedFolders(instance).filter((folder) => deviceOf(folder) === device);
    const onEviction = (instance: string, why: string) => evictions.set(instance, why);
    guardDisk({ space: on, foldersOf, hasOwnDisk }, { host, reserve: kept, log, signal, onEviction });
  }

  function share(instance: string, folders: string[]): void {
    sharedFolders.set(instance, folders);
    for (const folder of folders) {
      if (guarded.has(deviceOf(folder)) || !existsSync(folder)) continue;
      const other = new FreeSpace(mountPointOf(folder));
      guard(folder, other, Math.min(reserve, other.total() * SHARED_RESERVE));
    }
  }

  async function reserveDisk(folder: string, bytes: number, hasRun: boolean): Promise<void> {
    const isMade = hasLimitedDisk(folder);
    const needed = isMade ? unallocatedBytes(folder) : bytes;
    if (needed === 0) return;
    const available = Math.max(0, space.bytes() - reserve);
    if (needed > available) {
      // Its files must stay within reach. It starts with the room that it has, and the guard watches it.
      if (hasRun) return;
      const message = `The server cannot reserve a disk of ${formatSize(bytes)}: it has ${formatSize(available)} to give.`;
      throw new SandpenError('host_full', message, 'Ask for less --disk, or delete boxes: sandpen box list');
    }
    mkdirSync(folder, { recursive: true });
    await host.enter([
      ['lock', folder],
      ...(isMade ? [] : makeLimitedDisk(folder, bytes)),
      allocateLimitedDisk(folder, bytes),
    ]);
  }

  guard(host.instancesDir, space, reserve);
  for (const instance of readdirSync(host.instancesDir))
    share(instance, sharedFoldersIn(join(host.instancesDir, instance)));

  return {
    space,
    async prepare(instance, { shape: { disk, folders = [] }, hasRun = false }) {
      evictions.delete(instance);
      share(
        instance,
        folders.filter(({ readOnly }) => !readOnly).map(({ path }) => path),
      );
      if (disk) await oneAtATime(() => reserveDisk(join(host.instancesDir, instance), disk, hasRun));
    },
    evictionOf: (instance) => evictions.get(instance),
    forget(instance) {
      evictions.delete(instance);
      sharedFolders.delete(instance);
    },
  };
}

/** A shared folder may be removed, and its filesystem still needs watching. */
function mountPointOf(folder: string): string {
  const parent = join(folder, '..');
  return parent === folder || deviceOf(parent) !== deviceOf(folder) ? folder : mountPointOf(parent);
}
