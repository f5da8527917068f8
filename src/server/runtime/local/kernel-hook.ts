import { randomUUID } from 'node:crypto';
import { readIfPresent } from '../../../api/home.js';

/** The kernel charges every box's inotify use to the server's user as well, so no box may have all of that budget. */
const INOTIFY_SHARE = 1 / 4;

/** The box has no process yet, and the runtime has checked that /proc is a real folder. So the box cannot redirect these paths. */
const SCRIPT = `set -e; sys=$1/proc/sys file=$2/boot_id
echo "$3" >"$file"
[ -z "$4" ] || echo "$4" >"$sys/user/max_inotify_instances"
[ -z "$5" ] || echo "$5" >"$sys/user/max_inotify_watches"
exec /bin/mount --no-mtab --no-canonicalize --bind -o ro,nodev "$file" "$sys/kernel/random/boot_id"`;

/** Undefined on a kernel without inotify. */
export function hostInotifyLimit(kind: 'instances' | 'watches', read = readIfPresent): number | undefined {
  return Number(read(`/proc/sys/fs/inotify/max_user_${kind}`)) || undefined;
}

function boxInotifyLimit(kind: 'instances' | 'watches'): string {
  const limit = hostInotifyLimit(kind);
  return limit ? `${Math.ceil(limit * INOTIFY_SHARE)}` : '';
}

/**
 * An OCI `createContainer` hook that gives a box its own boot id and its inotify limits. runc refuses both as a `mount`
 * and a `sysctl`. The hook runs in the box's namespaces, with capabilities that the box's root never gets.
 */
export function kernelHook(root: string, writableFolder: string): object {
  const values = [randomUUID(), boxInotifyLimit('instances'), boxInotifyLimit('watches')];
  return { path: '/bin/sh', args: ['sh', '-c', SCRIPT, 'sh', root, writableFolder, ...values], env: ['LC_ALL=C'] };
}
