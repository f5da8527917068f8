import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { IDENTITY_FILE } from '../../src/protocol/paths.js';

/** Gives nothing if the instance does not run, or ends meanwhile. */
function withInit<Result>(instance: string, use: (pid: number) => Result): Result | undefined {
  try {
    const pid = Number.parseInt(readFileSync(join(instance, 'boot/init'), 'utf8'), 10);
    // The number may be another process's by now.
    return readFileSync(`/proc/${pid}/mountinfo`, 'utf8').includes(basename(instance)) ? use(pid) : undefined;
  } catch {
    return undefined;
  }
}

/** The id of the box that runs in an instance's folder. One in the pool has none, or an empty one from its rehearsal. */
export const ownerOf = (instance: string): string | undefined =>
  withInit(instance, (pid) => JSON.parse(readFileSync(`/proc/${pid}/root${IDENTITY_FILE}`, 'utf8')).box_id) ||
  undefined;

export const instanceOf = (server: { instances: string[] }, box: string) =>
  server.instances.find((each) => ownerOf(each) === box);

export const killGuest = (instance: string) => withInit(instance, (pid) => process.kill(pid, 'SIGKILL'));
