import { mkdir, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { ignore, SandpenError } from '../../../api/errors.js';
import { formatSize } from '../../../api/units.js';
import { createSemaphore } from '../../platform/util/async.js';
import type { Boot } from '../driver.js';
import { allocateLimitedDisk, hasLimitedDisk, makeLimitedDisk, unallocatedBytes } from './disk.js';
import { guardDisk } from './disk-guard.js';
import { readText } from './files.js';
import { FreeSpace } from './free-space.js';
import type { Host } from './host.js';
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

async function deviceOf(path: string): Promise<number | undefined> {
  return (await stat(path).catch(ignore('ENOENT', 'ENOTDIR')))?.dev;
}

/** The shared folders of an instance that an earlier server started. Each is mounted at its own path. */
async function sharedFoldersIn(folder: string): Promise<string[]> {
  try {
    const { mounts }: { mounts: Mount[] } = JSON.parse(await readText(join(folder, 'boot/config.json')));
    return mounts.filter(({ source }) => /\/shared-\d+$/.test(source)).map(({ destination }) => destination);
  } catch {
    return []; // It is stopped, or a crash damaged the file.
  }
}

export async function protectDisks(host: Host, { dataDir, reserve, log, signal }: Options): Promise<DiskProtection> {
  const space = new FreeSpace(host.instancesDir, { path: join(dataDir, 'ballast'), reserve });
  const evictions = new Map<string, string>();
  const sharedFolders = new Map<string, string[]>();
  const guarded = new Set<number | undefined>();
  // Two that each fit the free space may not fit it together.
  const oneAtATime = createSemaphore(1);

  /** For each started instance that the guard has asked about. With many boxes, it cannot ask the disk at each look. */
  const reservedDisks = new Map<string, boolean>();
  const ownDevice = await deviceOf(host.instancesDir);

  async function hasReservedDisk(instance: string): Promise<boolean> {
    const folder = join(host.instancesDir, instance);
    const isReserved =
      reservedDisks.get(instance) ?? ((await hasLimitedDisk(folder)) && (await unallocatedBytes(folder)) === 0);
    reservedDisks.set(instance, isReserved);
    return isReserved;
  }

  /** Where on a device an instance can write without a bound. Its root can write in the spool, which lies outside its disk. */
  async function unboundedFolders(instance: string, device: number | undefined): Promise<string[]> {
    const own = join(host.instancesDir, instance, (await hasReservedDisk(instance)) ? 'boot/spool' : '');
    const folders = device === ownDevice ? [own] : [];
    for (const folder of sharedFolders.get(instance) ?? [])
      if ((await deviceOf(folder)) === device) folders.push(folder);
    return folders;
  }

  async function hasOwnDisk(instance: string): Promise<boolean> {
    return (await hasReservedDisk(instance)) && !sharedFolders.get(instance)?.length;
  }

  function guard(device: number | undefined, on: FreeSpace, kept: number): void {
    if (guarded.has(device)) return;
    guarded.add(device);
    if (kept === 0) return;
    const foldersOf = (instance: string) => unboundedFolders(instance, device);
    const onEviction = (instance: string, why: string) => evictions.set(instance, why);
    guardDisk({ space: on, foldersOf, hasOwnDisk }, { host, reserve: kept, log, signal, onEviction });
  }

  async function share(instance: string, folders: string[]): Promise<void> {
    sharedFolders.set(instance, folders);
    for (const folder of folders) {
      const device = await deviceOf(folder);
      if (device === undefined || guarded.has(device)) continue;
      const other = new FreeSpace(await mountPointOf(folder));
      guard(device, other, Math.min(reserve, other.total() * SHARED_RESERVE));
    }
  }

  async function reserveDisk(folder: string, bytes: number, hasRun: boolean): Promise<void> {
    const isMade = await hasLimitedDisk(folder);
    const needed = isMade ? await unallocatedBytes(folder) : bytes;
    if (needed === 0) return;
    const available = Math.max(0, space.bytes() - reserve);
    if (needed > available) {
      // Its files must stay within reach. It starts with the room that it has, and the guard watches it.
      if (hasRun) return;
      const message = `The server cannot reserve a disk of ${formatSize(bytes)}: it has ${formatSize(available)} to give.`;
      throw new SandpenError('host_full', message, 'Ask for less --disk, or delete boxes: sandpen box list');
    }
    await mkdir(folder, { recursive: true });
    await host.enter([
      ['lock', folder],
      ...(isMade ? [] : makeLimitedDisk(folder, bytes)),
      allocateLimitedDisk(folder, bytes),
    ]);
  }

  await space.releaseBallast();
  guard(ownDevice, space, reserve);
  for (const instance of await readdir(host.instancesDir))
    await share(instance, await sharedFoldersIn(join(host.instancesDir, instance)));

  return {
    space,
    async prepare(instance, { shape: { disk, folders = [] }, hasRun = false }) {
      evictions.delete(instance);
      reservedDisks.delete(instance);
      await share(
        instance,
        folders.filter(({ readOnly }) => !readOnly).map(({ path }) => path),
      );
      if (disk) await oneAtATime(() => reserveDisk(join(host.instancesDir, instance), disk, hasRun));
    },
    evictionOf: (instance) => evictions.get(instance),
    forget(instance) {
      evictions.delete(instance);
      sharedFolders.delete(instance);
      reservedDisks.delete(instance);
    },
  };
}

/** A shared folder may be removed, and its filesystem still needs watching. */
async function mountPointOf(folder: string): Promise<string> {
  const parent = join(folder, '..');
  return parent === folder || (await deviceOf(parent)) !== (await deviceOf(folder)) ? folder : mountPointOf(parent);
}
