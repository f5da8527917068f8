import { writeFileSync } from 'node:fs';
import { SandpenError } from '../api/errors.js';
import type { Home } from '../api/home.js';
import { requireServerHost } from '../sdk/embedded.js';
import type { Fault } from '../server/host.js';
import { note, shellQuote } from './print.js';
import { readSettings } from './settings.js';

const isRoot = (): boolean => process.getuid?.() === 0;

export async function faultsOf(home: Home, runtime: string = readSettings(home).runtime): Promise<Fault[]> {
  requireServerHost();
  return (await import('../server/host.js')).findFaults(runtime);
}

/** The exact line that mends a fault, or else what a person must do. */
export function fixOf({ commands, advice }: Fault): string {
  return (
    advice ?? commands.map((words) => [...(isRoot() ? [] : ['sudo']), ...words.map(shellQuote)].join(' ')).join(' && ')
  );
}

async function askToMend(fault: Fault): Promise<boolean> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return false;
  const { confirm } = await import('@clack/prompts');
  return (
    (await confirm({ message: `${fault.problem}\nRun this now?  ${fixOf(fault)}`, output: process.stderr })) === true
  );
}

async function mend(fault: Fault): Promise<void> {
  const { spawnSync } = await import('node:child_process');
  note(`${fault.problem} Running: ${fixOf(fault)}`);
  for (const words of fault.commands) {
    const [program = '', ...args] = [...(isRoot() ? [] : ['sudo']), 'env', 'DEBIAN_FRONTEND=noninteractive', ...words];
    const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
    // A failure shows in the check that follows. One stale apt source need not stop the install.
    spawnSync(program, args, { stdio: ['ignore', process.stderr, process.stderr], env });
  }
}

async function mayMend(fault: Fault, yes: boolean): Promise<boolean> {
  if (fault.commands.length === 0) return false;
  if (fault.needsConsent) return !yes && askToMend(fault);
  return isRoot() || yes || askToMend(fault);
}

let asked = false;

interface SetUp {
  yes?: boolean;
  runtime?: string;
  /** Also what boxes can run without. */
  extras?: boolean;
  /** Also offer the changes that need a person's consent. Only `setup` does, so that no other command stops to ask. */
  offers?: boolean;
}

/** Installs what this host lacks for running boxes. It asks before it uses sudo, and asks only once. */
export async function requireSetUp(home: Home, options: SetUp = {}): Promise<void> {
  const { yes = false, runtime, extras = false, offers = false } = options;
  const isWanted = (fault: Fault) => (fault.needsConsent ? offers : extras || !fault.optional);
  const wanted = async () => (await faultsOf(home, runtime)).filter(isWanted);
  for (const fault of await wanted()) {
    if (asked && !yes && !fault.needsConsent) continue;
    if (await mayMend(fault, yes)) await mend(fault);
  }
  asked = true;
  const left = await wanted();
  for (const extra of left.filter(({ optional }) => optional)) note(`${extra.problem} ${fixOf(extra)}`);
  const faults = left.filter(({ optional }) => !optional);
  if (faults.length === 0) return;
  const hint = faults.map((fault) => `${fault.advice ? '' : 'Run: '}${fixOf(fault)}`).join('\n');
  throw new SandpenError('setup_failed', faults.map(({ problem }) => problem).join(' '), hint);
}

/** A checkout's launcher names a stamp until the first command has come this far. The CLI is a client either way. */
export async function finishFirstUse(home: Home): Promise<void> {
  const stamp = process.env.SANDPEN_SETUP_STAMP;
  if (!stamp) return;
  delete process.env.SANDPEN_SETUP_STAMP;
  try {
    if (process.platform === 'linux') await requireSetUp(home, { extras: true });
  } catch (error) {
    if (!(error instanceof SandpenError)) throw error;
    note(`This machine cannot run boxes yet. ${error.message}\n${error.hint}`);
  }
  writeFileSync(stamp, '');
}
