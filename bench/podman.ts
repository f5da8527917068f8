import { existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { LIMITS } from '../src/api/limits.js';
import { run } from './measure.js';

export interface Podman {
  /** The arguments of `podman run`, after its own flags and before the command. */
  container: string[];
  run(...args: string[]): Promise<string>;
}

/** Podman with a store of its own, on the host's /usr and under the limits of a default box. */
export async function preparePodman(folder: string): Promise<Podman> {
  await run(['podman', '--version']).catch(() => Promise.reject(new Error('Run: sudo apt-get install podman')));
  const root = join(folder, 'rootfs');
  for (const name of ['usr', 'etc', 'tmp']) mkdirSync(join(root, name), { recursive: true });
  for (const name of ['bin', 'lib', 'lib64'])
    if (existsSync(`/usr/${name}`)) symlinkSync(`usr/${name}`, join(root, name));

  const own = ['--root', join(folder, 'store'), '--runroot', join(folder, 'run'), '--tmpdir', join(folder, 'tmp')];
  const podman = ['podman', ...own, '--runtime', 'runc', '--events-backend', 'none'];
  // On cgroup v1, a relative parent keeps containers below this process, as boxes are.
  const cgroup = existsSync('/sys/fs/cgroup/cgroup.controllers') ? [] : ['--cgroups=no-conmon', '--cgroup-parent=.'];
  // Podman's own defaults need a capability that a container around us may lack.
  const [, files] = /Max open files +\d+ +(\d+)/.exec(readFileSync('/proc/self/limits', 'utf8')) ?? [];
  const limits = [
    `--ulimit=nofile=${files}`,
    '--ulimit=nproc=4096',
    '--memory=2g',
    `--cpus=${availableParallelism()}`,
    `--pids-limit=${LIMITS.processes}`,
  ];

  return {
    container: [...cgroup, ...limits, '--network=none', '--volume=/usr:/usr:ro', '--rootfs', `${root}:O`],
    run: (...args) => run([...podman, ...(cgroup.length > 0 ? ['--cgroup-manager', 'cgroupfs'] : []), ...args]),
  };
}
