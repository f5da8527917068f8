import { basename } from 'node:path';

export const isGvisor = (runtime: string): boolean => basename(runtime).startsWith('runsc');

/**
 * The guest and the server meet on the host's Unix sockets, and a box's files must reach its own disk. Our seccomp
 * filter stays off: gVisor would answer clone3 with EPERM, which ends every thread, and it filters its own calls.
 */
export const GVISOR_FLAGS = ['--network=none', '--host-uds=all', '--overlay2=none'];
