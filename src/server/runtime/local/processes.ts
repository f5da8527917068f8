import { readdirSync, readFileSync } from 'node:fs';
import { startOf } from '../../../api/home.js';
import { SPOOL_DIR } from '../../../protocol/paths.js';

/** A process of the host. `started` tells it from a later one with the same pid, across reboots too. */
export interface HostProcess {
  pid: number;
  started: string;
}

export function identify(pid: number): HostProcess | undefined {
  const started = startOf(pid);
  return started ? { pid, started } : undefined;
}

export function isRunning({ pid, started }: HostProcess): boolean {
  return startOf(pid) === started;
}

/** The final newline shows that the record is whole. */
export function formatRecord({ pid, started }: HostProcess): string {
  return `${pid} ${started}\n`;
}

export function parseRecord(text: string): (HostProcess & { whole: boolean }) | undefined {
  const [, pid, started, end] = /^([1-9]\d{0,7}) ([\da-f-]{36}\/\d+)(\n?)$/.exec(text) ?? [];
  return started ? { pid: Number(pid), started, whole: end === '\n' } : undefined;
}

/** A file that cannot be read, for whatever reason, counts as empty. */
export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, 'latin1');
  } catch {
    return '';
  }
}

/** Finds an instance's PID 1 from what the kernel knows, with no help from the instance's files. */
export function searchForInit(instance: string): HostProcess | undefined {
  return search((pid) => isInitOf(instance, pid));
}

/** Under gVisor, the whole box is one process of the host. */
export function searchForGvisor(containerName: string): HostProcess | undefined {
  return search((pid) => {
    const argv = readOrEmpty(`/proc/${pid}/cmdline`).split('\0');
    return argv[0] === 'runsc-sandbox' && argv.includes(containerName);
  });
}

function search(matches: (pid: number) => boolean): HostProcess | undefined {
  const pid = readdirSync('/proc').map(Number).filter(Boolean).find(matches);
  return pid ? identify(pid) : undefined;
}

/** A box cannot change its mounts, so the source of its spool mount identifies the instance. */
function isInitOf(instance: string, pid: number): boolean {
  if (!/^NSpid:.*\d\t1$/m.test(readOrEmpty(`/proc/${pid}/status`))) return false;
  return readOrEmpty(`/proc/${pid}/mountinfo`)
    .split('\n')
    .map((line) => line.split(' '))
    .some(([, , , source, target]) => target === SPOOL_DIR && source?.includes(`/${instance}/`));
}
