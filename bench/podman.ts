import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { LIMITS } from '../src/api/limits.js';
import { disposable } from './cleanup.js';
import { allPids, readProc } from './proc.js';
import { prepare, run, type Started, timeToExit, timeToOutput } from './programs.js';

export interface Podman extends AsyncDisposable {
  /** The flags of `podman run` for a default box's limits, and no network. */
  limits: string[];
  /** Those flags, and then the host's /usr in place of an image. The command comes next. */
  container: string[];
  /** These three resolve once Podman has also finished what it does in the background. */
  run(...args: string[]): Promise<void>;
  timeToExit(...args: string[]): Promise<number>;
  timeToOutput(args: string[], expected: string): Promise<number>;
  prepare(args: string[], expected: string): Promise<() => Started>;
}

/** crun refuses a host with both versions of cgroups, so Podman gets a mount namespace that lacks the second. */
const HOLD_NAMESPACE = '! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified; echo; exec cat';

function makeRoot(root: string): string {
  for (const name of ['usr', 'etc', 'tmp']) mkdirSync(join(root, name), { recursive: true });
  for (const name of ['bin', 'lib', 'lib64'])
    if (existsSync(`/usr/${name}`)) symlinkSync(`usr/${name}`, join(root, name));
  return root;
}

function limitFlags(): string[] {
  // Podman's own defaults need a capability that a container around us may lack.
  const [, files] = /Max open files +\d+ +(\d+)/.exec(readProc('self/limits')) ?? [];
  return [
    `--ulimit=nofile=${files}`,
    '--ulimit=nproc=4096',
    '--memory=2g',
    `--cpus=${availableParallelism()}`,
    `--pids-limit=${LIMITS.processes}`,
    '--network=none',
  ];
}

/** When a container or a command ends, its monitor starts another Podman to clean up. */
async function awaitCleanUp(folder: string): Promise<void> {
  const isPodman = (pid: number) => readProc(`${pid}/comm`) === 'podman\n';
  const isBusy = () => allPids().some((pid) => isPodman(pid) && readProc(`${pid}/cmdline`).includes(folder));
  do await sleep(10);
  while (isBusy());
}

/** Podman on crun, with a store of its own. */
export async function startPodman(folder: string): Promise<Podman> {
  await run(['sh', '-ec', 'command -v podman; command -v crun']).catch(() =>
    Promise.reject(new Error('Run: sudo apt-get install podman crun')),
  );
  const holder = spawn('unshare', ['--mount', '--propagation=private', 'sh', '-ec', HOLD_NAMESPACE], {
    stdio: ['pipe', 'pipe', 'inherit'],
    detached: true,
  });
  await once(holder.stdout, 'readable');
  if (!holder.stdout.read()) throw new Error('Podman could not be given a mount namespace.');
  const launch = { through: ['nsenter', `--mount=/proc/${holder.pid}/ns/mnt`] };

  // On cgroup v1, a relative parent keeps containers below this process, as boxes are.
  const isV1 = !existsSync('/sys/fs/cgroup/cgroup.controllers');
  const limits = [...(isV1 ? ['--cgroups=no-conmon', '--cgroup-parent=.'] : []), ...limitFlags()];
  const podman = [
    ...['podman', '--root', join(folder, 'store'), '--runroot', join(folder, 'run'), '--tmpdir', join(folder, 'tmp')],
    ...['--runtime=crun', '--events-backend=none', ...(isV1 ? ['--cgroup-manager=cgroupfs'] : [])],
  ];
  const cleanedUp = (timing: Promise<number>) => timing.finally(() => awaitCleanUp(folder));
  const toExit = (...args: string[]) => cleanedUp(timeToExit([...podman, ...args], '', launch));

  return {
    limits,
    container: [...limits, '--volume=/usr:/usr:ro', '--rootfs', `${makeRoot(join(folder, 'rootfs'))}:O`],
    run: async (...args) => void (await toExit(...args)),
    timeToExit: toExit,
    timeToOutput: (args, expected) => cleanedUp(timeToOutput([...podman, ...args], expected, launch)),
    prepare: (args, expected) => prepare([...podman, ...args], expected, launch),
    ...disposable(() => toExit('rm', '--all', '--force', '--time=0').finally(() => holder.stdin.end())),
  };
}
