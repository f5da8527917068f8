import { closeSync, existsSync, mkdirSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { SandpenError } from '../api/errors.js';
import { type Home, readServerFile } from '../api/home.js';

const START_TIMEOUT_MS = 120_000;
const shipped = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

export function requireServerHost(platform: string = process.platform): void {
  const enrol = 'Run `sandpen server start` on Linux (a VM or WSL 2 will do), then enrol here: sandpen init';
  if (platform !== 'linux') throw new SandpenError('unreachable', 'A Sandpen server runs only on Linux.', enrol);
  if (existsSync(shipped('server.js'))) return;
  const hint = 'Start one here from a full install (sandpen server start), or enrol with one elsewhere: sandpen init';
  throw new SandpenError('unreachable', 'This is the client alone, and it knows no server.', hint);
}

/** Any number of clients may do this at once: the servers that do not get the data folder's lock exit. */
export async function startEmbedded(home: Home): Promise<void> {
  requireServerHost();
  for (const deadline = Date.now() + START_TIMEOUT_MS; !readServerFile(home)?.alive; ) {
    if (Date.now() > deadline)
      throw new SandpenError('unreachable', 'The server did not start.', `See ${home.logFile}`);
    const failure = await launch(home);
    if (failure && failure.code !== 'already_exists') throw failure;
    // Another server holds the lock, and is either starting or stopping. Wait to see which.
    for (let waits = 0; waits < 100 && !readServerFile(home)?.alive; waits++) await sleep(20);
  }
}

/** The server writes one line to stdout: that it is ready, or why it failed. */
async function launch(home: Home): Promise<SandpenError | undefined> {
  const { spawn } = await import('node:child_process');
  mkdirSync(home.data, { recursive: true, mode: 0o700 });
  const log = openSync(home.logFile, 'a', 0o600);
  const child = spawn(process.execPath, [shipped('cli.cjs'), 'server', 'start', '--embedded'], {
    cwd: '/',
    env: { ...process.env, ...(process.env.SANDPEN_HOME && { SANDPEN_HOME: home.data }) },
    detached: true,
    stdio: ['ignore', 'pipe', log],
  });
  closeSync(log);
  child.unref();
  let said = '';
  for await (const chunk of child.stdout ?? []) {
    said += chunk;
    if (said.endsWith('\n')) break;
  }
  if (!said) return new SandpenError('setup_failed', 'The server exited as it started.', `See ${home.logFile}`);
  const { error } = JSON.parse(said);
  return error && new SandpenError(error.code, `The server did not start. ${error.message}`, error.hint);
}
