import { writeFileSync } from 'node:fs';
import { SandpenError } from '../api/errors.js';
import type { Home } from '../api/home.js';
import { shellQuote } from '../api/shell-words.js';
import { requireServerHost } from '../sdk/embedded.js';
import type { Fault } from '../server/host.js';
import { note } from './print.js';
import { readSettings } from './settings.js';

const isRoot = (): boolean => process.getuid?.() === 0;

export async function faultsOf(home: Home, runtime = readSettings(home).runtime): Promise<Fault[]> {
  requireServerHost();
  return (await import('../server/host.js')).findFaults(runtime);
}

/** The exact command line that fixes a fault, or else what a person must do. */
export function fixOf({ commands, advice }: Fault): string {
  return (
    advice ?? commands.map((words) => [...(isRoot() ? [] : ['sudo']), ...words.map(shellQuote)].join(' ')).join(' && ')
  );
}

async function askToFix(fault: Fault): Promise<boolean> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return false;
  const { confirm } = await import('@clack/prompts');
  return (
    (await confirm({ message: `${fault.problem}\nRun this now?  ${fixOf(fault)}`, output: process.stderr })) === true
  );
}

async function runFix(fault: Fault): Promise<void> {
  const { spawnSync } = await import('node:child_process');
  note(`${fault.problem} Running: ${fixOf(fault)}`);
  for (const words of fault.commands) {
    const [program = '', ...args] = [...(isRoot() ? [] : ['sudo']), 'env', 'DEBIAN_FRONTEND=noninteractive', ...words];
    const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
    // The exit code is ignored, since one stale apt source must not stop the install. The caller checks the host again.
    spawnSync(program, args, { stdio: ['ignore', process.stderr, process.stderr], env });
  }
}

async function mayFix(fault: Fault, yes: boolean): Promise<boolean> {
  if (fault.commands.length === 0) return false;
  if (fault.needsConsent) return !yes && askToFix(fault);
  return isRoot() || yes || askToFix(fault);
}

let asked = false;

interface SetUp {
  yes?: boolean;
  runtime?: string;
  /** Also install the optional packages. */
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
    if (await mayFix(fault, yes)) await runFix(fault);
  }
  asked = true;
  const left = await wanted();
  for (const extra of left.filter(({ optional }) => optional)) note(`${extra.problem} ${fixOf(extra)}`);
  const faults = left.filter(({ optional }) => !optional);
  if (faults.length === 0) return;
  const hint = faults.map((fault) => `${fault.advice ? '' : 'Run: '}${fixOf(fault)}`).join('\n');
  throw new SandpenError('setup_failed', faults.map(({ problem }) => problem).join(' '), hint);
}

/** On a checkout's first command, installs what the host lacks. A failure is only noted: the CLI still works as a client. */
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
