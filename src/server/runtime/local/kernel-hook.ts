import { randomUUID } from 'node:crypto';
import { readIfPresent } from '../../../api/home.js';
import { LIMITS } from '../../../api/limits.js';
import type { Step } from './enter.js';
import type { RuntimeKind } from './oci-runtime.js';
import { bindMount, type Mount } from './spec.js';

/** The kernel charges every box's inotify use to the server's user as well, so no box may have all of that budget. */
const INOTIFY_SHARE = 1 / 4;

export const PRLIMIT = '/usr/bin/prlimit';
const BOOT_ID = '/proc/sys/kernel/random/boot_id';

/**
 * These files belong to the writer's user namespace, so the host's /proc serves, and no path leads through the image.
 * The script reads its input first, since crun fails if a hook exits before crun has written that.
 */
const LIMIT_INOTIFY = `read -r state; set -e
[ -z "$1" ] || echo "$1" >/proc/sys/user/max_inotify_instances
[ -z "$2" ] || echo "$2" >/proc/sys/user/max_inotify_watches
shift 2; exec "$@"`;

/** Undefined on a kernel without inotify. */
export function hostInotifyLimit(kind: 'instances' | 'watches', read = readIfPresent): number | undefined {
  return Number(read(`/proc/sys/fs/inotify/max_user_${kind}`)) || undefined;
}

function boxInotifyLimit(kind: 'instances' | 'watches'): string {
  const limit = hostInotifyLimit(kind);
  return limit ? `${Math.ceil(limit * INOTIFY_SHARE)}` : '';
}

/** An OCI `createContainer` hook. It runs in the box's namespaces, with capabilities that the box's root never gets. */
function hookThatRuns(...command: string[]): object {
  const limits = [boxInotifyLimit('instances'), boxInotifyLimit('watches')];
  return { path: '/bin/sh', args: ['sh', '-c', LIMIT_INOTIFY, 'sh', ...limits, ...command], env: ['LC_ALL=C'] };
}

interface KernelPlan {
  steps: Step[];
  mounts: Mount[];
  hooks: object[];
  /** False where the hook sets RLIMIT_NPROC. */
  limitsProcesses: boolean;
}

/** Gives a box its own boot id and its inotify limits, which no runtime takes as a `sysctl`. */
export function planKernel(runtime: RuntimeKind, stage: string, root: string): KernelPlan {
  // gVisor has a kernel of its own.
  if (runtime === 'runsc') return { steps: [], mounts: [], hooks: [], limitsProcesses: true };
  const file = `${stage}/boot_id`;
  const steps: Step[] = [
    ['write', file, `${randomUUID()}\n`],
    ['bind_read_only', file, file],
  ];
  if (runtime === 'runc') {
    // runc refuses this as a `mount`. It has checked that /proc is a real folder, so the box cannot redirect the path.
    const hook = hookThatRuns('/bin/mount', '--no-mtab', '--no-canonicalize', '--bind', file, `${root}${BOOT_ID}`);
    return { steps, mounts: [], hooks: [hook], limitsProcesses: true };
  }
  // crun would set RLIMIT_NPROC before it makes the user namespace. The kernel would then hold all the processes of the
  // namespace's owner to that limit: those of every box together, and the operator's own.
  const hook = hookThatRuns(PRLIMIT, '--pid=1', `--nproc=${LIMITS.processes}`);
  return { steps, mounts: [bindMount(file, BOOT_ID)], hooks: [hook], limitsProcesses: false };
}
