import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable, Writable } from 'node:stream';
import { shipped } from '../../platform/util/files.js';
import { type IdMap, outerMap } from './id-map.js';

/** enter.pl defines these. */
export type Step =
  | ['become_root', uidMap: string, gidMap: string]
  | ['lock', path: string]
  | ['rename', from: string, to: string]
  | ['private_mounts']
  | ['folder', path: string, owner?: number]
  | ['mount', type: string, target: string, options: string]
  | ['overlay_as', id: number, target: string, options: string]
  | ['bind' | 'bind_read_only', source: string, target: string]
  | ['bind_idmapped', source: string, target: string, map: string]
  | ['share', source: string, target: string, readOnly: 0 | 1, ...maps: string[]]
  | ['run', ...argv: string[]];

/** unshare(2), mount(2) and setfsuid(2). The newer mount calls have one number on every architecture. */
const SYSCALLS: Partial<Record<NodeJS.Architecture, string[]>> = {
  x64: ['272', '165', '122'],
  arm64: ['97', '40', '151'],
};

/** Debian leaves /usr/sbin, where runc lives, out of an ordinary user's PATH. */
export const TOOL_PATH = [process.env.PATH, '/usr/sbin:/usr/bin:/sbin:/bin'].filter(Boolean).join(':');

/** Runs steps in the launcher, enter.pl: as root, or as the root of a user namespace that holds the boxes' ids. */
export type Enter = (
  steps: Step[],
  options?: {
    cwd?: string;
    output?: number;
    input?: AsyncIterable<Uint8Array>;
    read?(stdout: AsyncIterable<Uint8Array>): Promise<void>;
  },
) => Promise<void>;

/**
 * Writes to a program's stdin, and stops if the program does. Rejects only with the input's own error, and only once
 * the program has ended, so that the caller's clean-up cannot race with it.
 */
async function feed(input: AsyncIterable<Uint8Array>, stdin: Writable, ended: Promise<unknown>): Promise<void> {
  ended.catch(() => {});
  stdin.on('error', () => {});
  try {
    for await (const chunk of input) {
      const failure = await new Promise((resolve) => stdin.write(chunk, resolve));
      if (failure) break;
    }
  } finally {
    stdin.end();
    await ended;
  }
}

export function createEnter(ids: IdMap): Enter {
  const first: Step[] = ids.operator
    ? [['become_root', outerMap(ids.operator.uid, ids.firstUid), outerMap(ids.operator.gid, ids.firstGid)]]
    : [];
  const { XDG_RUNTIME_DIR, DBUS_SESSION_BUS_ADDRESS } = process.env;
  const env = { PATH: TOOL_PATH, XDG_RUNTIME_DIR, DBUS_SESSION_BUS_ADDRESS };

  return async (steps, { cwd = '/', output, input, read } = {}) => {
    const args = [...first, ...steps].flatMap(([name, ...rest]) => [name, rest.length, ...rest].map(String));
    const child = spawn('/usr/bin/perl', [shipped('enter.pl'), ...(SYSCALLS[process.arch] ?? []), ...args], {
      cwd,
      env,
      // A Ctrl+C that is meant for the server must not cut a step short.
      detached: true,
      stdio: [input ? 'pipe' : 'ignore', read ? 'pipe' : (output ?? 'ignore'), output ?? 'pipe'],
    });
    let stderr = '';
    child.stderr?.on('data', (chunk) => {
      stderr = `${stderr}${chunk}`.slice(-2000);
    });
    const closed = once(child, 'close');
    if (input) await feed(input, child.stdin as Writable, closed);
    if (read) await read(child.stdout as Readable).finally(() => child.stdout?.destroy() && closed);
    const [code] = await closed;
    if (code !== 0) throw new Error(stderr.trim() || `The launcher exited with ${code}.`);
  };
}
