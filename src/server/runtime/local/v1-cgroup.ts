import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Limits } from '../driver.js';
import { type Cgroups, cgroupNameOf } from './cgroups.js';
import type { Step } from './enter.js';
import { bind } from './mounts.js';
import { BOX_PROCESSES, bindMount, CPU_PERIOD_MICROSECONDS, kernelMount, type Mount } from './spec.js';

// On cgroup v1 the launcher makes a box's cgroups, and crun starts inside them. crun would put them at the top of each
// hierarchy, outside the server's own limits. It would also move the box there by its pid, which waits about 10 ms for
// an RCU grace period. A thread that moves itself does not wait.

/** The folder of a container's cgroup for each controller. */
export function foldersOf({ folders = {} }: Cgroups, container: string): Map<string, string> {
  return new Map(Object.entries(folders).map(([name, parent]) => [name, join(parent, cgroupNameOf(container))]));
}

/** The files that hold the limits, in the order of writing. Every runtime's cgroups have them. */
export function limitFiles(cgroups: Cgroups, container: string, { memory, cpus }: Limits): [string, string][] {
  const settings: [file: string, value: number][] = [];
  if (memory) {
    // The limit on memory and swap together may never be below that on memory.
    if (cgroups.limitsSwap) settings.push(['memory.memsw.limit_in_bytes', -1]);
    settings.push(['memory.limit_in_bytes', memory]);
    // The guest compares the peak with the limit to explain a kill, so a peak from under a higher limit is reset.
    if (cgroups.limitsSwap)
      settings.push(['memory.memsw.limit_in_bytes', memory], ['memory.memsw.max_usage_in_bytes', 0]);
  }
  // The kernel's own period is the one that all runtimes are given.
  if (cpus) settings.push(['cpu.cfs_quota_us', Math.round(cpus * CPU_PERIOD_MICROSECONDS)]);
  const folders = foldersOf(cgroups, container);
  return settings.map(([file, value]) => {
    const folder = folders.get(file.slice(0, file.indexOf('.')));
    if (!folder) throw new Error(`This server cannot set ${file}.`);
    return [join(folder, file), `${value}`];
  });
}

/** Java ignores every limit unless the cpuset controller is mounted too. A box has no cpuset, so it sees one idle file of it. */
const CPUSET_FILE = '/sys/fs/cgroup/cpuset/cpuset.mems';

interface Plan {
  /** They make the cgroups for the runtime to start in, and stage the box's view of them. */
  steps: Step[];
  mounts: Mount[];
}

export function planV1Cgroup(cgroups: Cgroups, container: string, limits: Limits, stage: string): Plan {
  const folders = foldersOf(cgroups, container);
  const pids = folders.get('pids');
  const files = [
    ...limitFiles(cgroups, container, limits),
    ...(pids ? [[join(pids, 'pids.max'), `${BOX_PROCESSES}`] as const] : []),
  ];
  const staged = (name: string) => `${stage}/cgroup/${name}`;
  const cpuset = existsSync(CPUSET_FILE) ? [staged('cpuset')] : [];
  return {
    steps: [
      ['folder', `${stage}/cgroup`],
      ...[...folders].flatMap(([name, folder]): Step[] => [
        ['folder', folder],
        ...bind('bind_read_only', folder, staged(name)),
      ]),
      ...cpuset.flatMap((file): Step[] => [
        ['write', file, ''],
        ['bind_read_only', CPUSET_FILE, file],
      ]),
      ...files.map(([path, value]): Step => ['write', path, value]),
      ['use_cgroups', ...folders.values()],
    ],
    mounts: [
      kernelMount('tmpfs', '/sys/fs/cgroup', 'noexec', 'nodev', 'ro', 'mode=755', 'size=64k'),
      ...[...folders.keys()].map((name) => bindMount(staged(name), `/sys/fs/cgroup/${name}`)),
      ...cpuset.map((file) => bindMount(file, CPUSET_FILE)),
    ],
  };
}
