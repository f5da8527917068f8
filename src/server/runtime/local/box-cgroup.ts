import { readdir, rmdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, ignore } from '../../../api/errors.js';
import { cgroupNameOf } from './cgroups.js';
import { exists, readText } from './files.js';

// Freezes, thaws and removes a box's cgroups by name alone. The runtime can do so only while its state file is intact.

const ROOT = '/sys/fs/cgroup';
const TIMEOUT_MS = 30_000;
/** Under cgroup v1 a freeze can stall while processes fork, and a thaw gets it going again. */
const TRIES_BEFORE_THAW = 50;

const isNamed = (folder: string, name: string) => folder.replace(/\.scope$/, '') === cgroupNameOf(name);

/** The container's own cgroup that can freeze `pid`, if it has one. */
export async function findFreezer(pid: number, name: string): Promise<string | undefined> {
  const cgroups = await readText(`/proc/${pid}/cgroup`);
  const v1 = /^\d+:freezer:(.*)$/m.exec(cgroups)?.[1];
  const parts = (v1 ?? /^0::(.*)$/m.exec(cgroups)?.[1] ?? '').split('/');
  const own = parts.findIndex((part) => isNamed(part, name));
  return own < 0 ? undefined : join(ROOT, v1 ? 'freezer' : '', ...parts.slice(0, own + 1));
}

export const isV1Freezer = (cgroup: string): boolean => cgroup.startsWith(`${ROOT}/freezer/`);

function askFreezer(cgroup: string, frozen: boolean): Promise<void> {
  if (isV1Freezer(cgroup))
    return writeFile(join(cgroup, 'freezer.state'), frozen ? 'FROZEN' : 'THAWED', { flag: 'r+' });
  return writeFile(join(cgroup, 'cgroup.freeze'), frozen ? '1' : '0', { flag: 'r+' });
}

async function isFrozen(cgroup: string): Promise<boolean> {
  if (isV1Freezer(cgroup)) return (await readText(join(cgroup, 'freezer.state'))) === 'FROZEN\n';
  return /^frozen 1$/m.test(await readText(join(cgroup, 'cgroup.events')));
}

export function thaw(cgroup: string): Promise<void> {
  return askFreezer(cgroup, false);
}

/** Resolves once every process has stopped. If that takes too long, they all run on. */
export async function freeze(cgroup: string): Promise<void> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (let tries = 1; Date.now() < deadline; tries++) {
    await askFreezer(cgroup, true);
    if (await isFrozen(cgroup)) return;
    if (tries % TRIES_BEFORE_THAW === 0 && isV1Freezer(cgroup)) await thaw(cgroup);
    await sleep(2);
  }
  await thaw(cgroup);
  throw new Error('Its processes could not be frozen in time.');
}

async function childrenOf(cgroup: string): Promise<string[]> {
  const entries = await readdir(cgroup, { withFileTypes: true }).catch(ignore('ENOENT', 'EACCES', 'ENODEV'));
  return (entries ?? []).filter((entry) => entry.isDirectory()).map((entry) => entry.name);
}

/** Searches every hierarchy in full: the server that started the box may have been in another cgroup. */
async function findByName(name: string, parent = ROOT): Promise<string[]> {
  const found: string[] = [];
  for (const child of await childrenOf(parent)) {
    if (isNamed(child, name)) found.push(join(parent, child));
    // No box's cgroup holds another's.
    else if (!/^sandpen-[\da-f]{8}-i/.test(child)) found.push(...(await findByName(name, join(parent, child))));
  }
  return found;
}

/** Kills what is in a cgroup, and says whether it is now gone. */
async function tryToRemove(cgroup: string): Promise<boolean> {
  for (const child of await childrenOf(cgroup)) await tryToRemove(join(cgroup, child));
  try {
    // A process outside our pid namespace is listed as 0, which kill(2) would take for our own group.
    const pids = (await readText(join(cgroup, 'cgroup.procs'))).split('\n').map(Number).filter(Boolean);
    for (const pid of pids) process.kill(pid, 'SIGKILL');
    if (isV1Freezer(cgroup)) await thaw(cgroup);
    await rmdir(cgroup);
    return true;
  } catch (error) {
    if (!hasCode(error, 'EBUSY', 'ESRCH', 'ENOENT', 'ENODEV')) throw error;
    return !(await exists(cgroup));
  }
}

/** Removes a container's cgroups, and ends any process that is still in them. */
export async function removeCgroups(name: string): Promise<void> {
  const deadline = Date.now() + TIMEOUT_MS;
  const cgroups = await findByName(name);
  while ((await Promise.all(cgroups.map(tryToRemove))).includes(false)) {
    if (Date.now() > deadline) throw new Error(`The cgroups of ${name} cannot be removed.`);
    await sleep(5);
  }
}
