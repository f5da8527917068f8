import { spawnSync } from 'node:child_process';
import { constants } from 'node:fs';
import { basename, resolve } from 'node:path';
import type { Cgroups } from './cgroups.js';
import { TOOL_PATH } from './enter.js';
import { GVISOR_FLAGS } from './gvisor.js';
import { canAccess } from './public-files.js';

/** A runtime that is neither crun nor gVisor is treated as runc. */
type RuntimeKind = 'crun' | 'runc' | 'runsc';

export interface OciRuntime {
  path: string;
  kind: RuntimeKind;
}

/** Debian 12's. An older crun is used only if the operator names it. */
export const OLDEST_CRUN = [1, 8] as const;

export function findProgram(name: string): string | undefined {
  const folders = name.includes('/') ? ['.'] : TOOL_PATH.split(':');
  return folders.map((folder) => resolve(folder, name)).find((path) => canAccess(path, constants.X_OK));
}

/** It asks the program, since a wrapper may have any name. */
function examine(name: string): (OciRuntime & { isTooOld: boolean })[] {
  const path = findProgram(name);
  if (!path) return [];
  if (basename(path).startsWith('runsc')) return [{ path, kind: 'runsc', isTooOld: false }];
  if (name === 'runc') return [{ path, kind: 'runc', isTooOld: false }];
  const { stdout } = spawnSync(path, ['--version'], { encoding: 'utf8', timeout: 10_000 });
  const [isCrun, major, minor] = /^crun version (?:(\d+)\.(\d+))?/.exec(stdout ?? '') ?? [];
  const isTooOld = (Number(major) - OLDEST_CRUN[0] || Number(minor) - OLDEST_CRUN[1]) < 0;
  return [{ path, kind: isCrun ? 'crun' : 'runc', isTooOld }];
}

/** The runtimes that this host has for boxes, best first: the one that is named, or else crun and runc. */
export function chooseRuntimes(named: string | undefined): OciRuntime[] {
  return named ? examine(named) : ['crun', 'runc'].flatMap(examine).filter(({ isTooOld }) => !isTooOld);
}

/** crun makes no cgroup where there can be none, and on cgroup v1, where the launcher makes it. See v1-cgroup.ts. */
export function makesCgroup({ kind }: OciRuntime, { manager }: Cgroups): boolean {
  return manager !== 'none' && !(kind === 'crun' && manager === 'v1');
}

/** The start of every command line for a runtime. `state` is the folder for its records. */
export function commandOf(runtime: OciRuntime, cgroups: Cgroups, state: string): string[] {
  const words = [runtime.path, '--root', state];
  if (cgroups.manager === 'systemd') words.push('--systemd-cgroup');
  if (!makesCgroup(runtime, cgroups))
    words.push(runtime.kind === 'crun' ? '--cgroup-manager=disabled' : '--rootless=true');
  return runtime.kind === 'runsc' ? [...words, ...GVISOR_FLAGS] : words;
}
