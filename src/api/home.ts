import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { ignore } from './errors.js';

/** The files through which a server and the clients of the same user find each other. */
export interface Home {
  data: string;
  config: string;
  settingsFile: string;
  serverFile: string;
  ownerKeyFile: string;
  logFile: string;
  /** The default org's workspaces, unless a setting says otherwise. */
  workspaces: string;
}

/** Present while a server runs, and after one was killed. */
export interface ServerFile {
  url: string;
  pid: number;
  started: string | undefined;
  embedded: boolean;
  /** The TLS certificate, if any. It is for a public name, so local clients pin it in place of checking the name. */
  certificate?: string;
}

type Env = Record<string, string | undefined>;

export function findHome(env: Env): Home {
  const { data, config } = folders(env);
  return {
    data,
    config,
    settingsFile: join(config, 'server-settings.json'),
    serverFile: join(data, 'server.json'),
    ownerKeyFile: join(data, 'owner.key'),
    logFile: join(data, 'server.log'),
    workspaces: join(env.SANDPEN_HOME ? data : homedir(), 'workspaces'),
  };
}

function folders(env: Env): { data: string; config: string } {
  const both = (path: string) => ({ data: resolve(path), config: resolve(path) });
  if (env.SANDPEN_HOME) return both(env.SANDPEN_HOME);
  if (process.platform === 'darwin') return both(join(homedir(), 'Library/Application Support/sandpen'));
  if (process.platform === 'win32') return both(join(env.APPDATA || join(homedir(), 'AppData/Roaming'), 'sandpen'));
  return {
    data: resolve(env.XDG_DATA_HOME || join(homedir(), '.local/share'), 'sandpen'),
    config: resolve(env.XDG_CONFIG_HOME || join(homedir(), '.config'), 'sandpen'),
  };
}

export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    return ignore('ENOENT', 'ESRCH')(error);
  }
}

let bootId: string | undefined;

/** Tells a process from a later one with the same pid, across reboots too. Undefined once it has exited. */
export function startOf(pid: number): string | undefined {
  const stat = readIfPresent(`/proc/${pid}/stat`);
  const fields = stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
  if (!fields || fields[0] === 'Z') return undefined;
  bootId ??= readIfPresent('/proc/sys/kernel/random/boot_id')?.trim();
  return `${bootId}/${fields[19]}`;
}

export function readServerFile(home: Home): (ServerFile & { alive: boolean }) | undefined {
  const text = readIfPresent(home.serverFile);
  if (!text) return undefined;
  const file: ServerFile = JSON.parse(text);
  return { ...file, alive: file.started !== undefined && startOf(file.pid) === file.started };
}
