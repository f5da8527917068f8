import { beforeEach } from 'vitest';

/** Tests that Debian 12's gVisor cannot pass, by the start of their names. docs/mismatches.md has each difference. */
const DIFFERENCES = {
  'its processes cannot be seen from the host': [
    'a process left in the background',
    'a kill reaches what hid',
    'has namespaces of its own',
    'server stop leaves boxes running',
  ],
  'sudo does not work': [
    'the host image has the usual tools',
    'a stopped box has no process',
    'a killed guest fails',
    'user can neither signal',
  ],
  'its terminals send no signal, and no end of file': ['a terminal has a size', 'with a terminal and no stdin'],
  "coreutils' stat and ls fail": ['the bytes 0 to 255', 'a folder goes in and comes out', 'an upload that breaks off'],
  'a pipe cannot be opened again by name': ['/dev/stdout and /dev/stderr'],
  'its own kernel has its own devices, and does not report the filter': ['cannot mknod', 'runs under the seccomp'],
  'its own kernel has its own boot id and inotify': ['a box has a boot id', 'a box gets a share of inotify'],
  'a limit ends the whole box': [
    'a command that outgrows',
    'out of memory, the kernel',
    'a flood of processes',
    'a fork bomb',
  ],
  'it counts CPU time that it did not get': ['a box gets no more CPU'],
};

beforeEach(({ task, skip }) => {
  const [reason] =
    Object.entries(DIFFERENCES).find(([, names]) => names.some((name) => task.name.startsWith(name))) ?? [];
  skip(reason !== undefined, `under gVisor, ${reason}`);
});
