import { basename } from 'node:path';

export const isGvisor = (runtime: string): boolean => basename(runtime).startsWith('runsc');

/** The guest and the server meet on the host's Unix sockets, and a box's files must reach its own disk. */
export const GVISOR_FLAGS = ['--network=none', '--host-uds=all', '--overlay2=none', '--oci-seccomp'];

/**
 * gVisor is the filter here, so this only hides statx: Debian 12's refuses the flags that `ls` and `stat` pass. With no
 * tracer the answer is ENOSYS, on which libc falls back. gVisor would make any errno of ours EPERM.
 */
export const GVISOR_SECCOMP = {
  defaultAction: 'SCMP_ACT_ALLOW',
  syscalls: [{ names: ['statx'], action: 'SCMP_ACT_TRACE' }],
};
