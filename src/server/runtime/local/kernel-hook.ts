import { randomUUID } from 'node:crypto';
import { readIfPresent } from '../../../api/home.js';
import { LIMITS } from '../../../api/limits.js';
import type { Step } from './enter.js';

/** The kernel charges every box's inotify use to the server's user as well, so no box may have all of that budget. */
const INOTIFY_SHARE = 1 / 4;

const BOOT_ID = '/proc/sys/kernel/random/boot_id';

/** prlimit(2) and mount(2). */
const SYSCALLS: Partial<Record<NodeJS.Architecture, string[]>> = { x64: ['302', '165'], arm64: ['261', '40'] };

/**
 * The box's root cannot reach the server's own files, so the script is given as text. It reads its input first, since crun
 * fails if a hook exits before crun has written that. The inotify limits belong to the writer's user namespace, whichever
 * /proc it uses. The runtime has checked that the box's /proc is a real folder, so an image cannot redirect the mount.
 */
const SCRIPT = String.raw`
my ($SYS_prlimit, $SYS_mount, $processes, $boot_id, $target, %inotify) = @ARGV;
my ($RLIMIT_NPROC, $MS_BIND) = (6, 0x1000);
sysread STDIN, my $state, 1;
for my $kind (grep { $inotify{$_} } keys %inotify) {
    open my $file, '>', "/proc/sys/user/max_inotify_$kind" or die "inotify: $!\n";
    syswrite $file, $inotify{$kind} or die "inotify: $!\n";
}
syscall($SYS_prlimit + 0, 1, $RLIMIT_NPROC, pack('QQ', $processes, $processes), 0) == 0 or die "process limit: $!\n";
syscall($SYS_mount + 0, $boot_id, $target, 0, $MS_BIND, 0) == 0 or die "boot id: $!\n";`;

/** Undefined on a kernel without inotify. */
export function hostInotifyLimit(kind: 'instances' | 'watches', read = readIfPresent): number | undefined {
  return Number(read(`/proc/sys/fs/inotify/max_user_${kind}`)) || undefined;
}

function boxInotifyLimit(kind: 'instances' | 'watches'): string {
  const limit = hostInotifyLimit(kind);
  return `${Math.ceil((limit ?? 0) * INOTIFY_SHARE)}`;
}

/**
 * An OCI `createContainer` hook, with the steps that it needs. It runs in the box's namespaces, with capabilities that the
 * box's root never gets, and before any program of the image. It sets what the runtimes cannot:
 *
 * - The box's own boot id and inotify limits, which runc refuses as a `mount` and a `sysctl`.
 * - RLIMIT_NPROC. crun would set it before it makes the user namespace. The kernel would then hold all the processes of the
 *   namespace's owner to that limit: those of every box together, and the operator's own.
 */
export function planKernelHook(stage: string, root: string): { steps: Step[]; hook: object } {
  const file = `${stage}/boot_id`;
  const inotify = (['instances', 'watches'] as const).flatMap((kind) => [kind, boxInotifyLimit(kind)]);
  const values = [...(SYSCALLS[process.arch] ?? []), `${LIMITS.processes}`, file, `${root}${BOOT_ID}`, ...inotify];
  return {
    steps: [
      ['write', file, `${randomUUID()}\n`],
      ['bind_read_only', file, file],
    ],
    hook: { path: '/usr/bin/perl', args: ['perl', '-e', SCRIPT, ...values], env: ['LC_ALL=C'] },
  };
}
