import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect } from 'vitest';

export const CHECKOUT = resolve(import.meta.dirname, '../..');
export const CLI = [process.execPath, '--', join(CHECKOUT, 'dist/cli.cjs')];

export interface LaunchOptions {
  env?: Record<string, string | undefined>;
  cwd?: string;
  /** A string or bytes to send, or 'open' to write later. By default stdin is empty. */
  input?: string | Uint8Array;
}

/** Starts a program, and gathers what it prints. */
export function launch([program, ...args]: string[], { env, cwd, input = '' }: LaunchOptions = {}) {
  const child = spawn(program, args, { env, cwd });
  const chunks = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  child.stdout.on('data', (chunk) => chunks.stdout.push(chunk));
  child.stderr.on('data', (chunk) => chunks.stderr.push(chunk));
  child.stdin.on('error', () => {});
  if (input !== 'open') child.stdin.end(input);

  const text = (stream: keyof typeof chunks) => Buffer.concat(chunks[stream]).toString();
  const done = once(child, 'close').then(([code]) => ({
    code: code as number | null,
    stdout: text('stdout'),
    stderr: text('stderr'),
    bytes: Buffer.concat(chunks.stdout),
  }));
  const printed = (expected: string) => expect.poll(() => text('stdout')).toContain(expected);
  return { child, done, text, printed };
}

/** Runs a program that must succeed, and returns its stdout. */
export async function succeed(argv: string[], options?: LaunchOptions) {
  const { code, stdout, stderr } = await launch(argv, options).done;
  if (code !== 0)
    throw new Error(`${argv.join(' ')} exited with ${code}:\n${stdout.slice(-3000)}${stderr.slice(-3000)}`);
  return stdout;
}

/** Node's own `rm` fails on trees that are deeper than a path may be long. */
export async function removeTree(folder: string) {
  // An ordinary user can remove an image's files only with the ids of its boxes.
  const withIds = process.getuid?.() === 0 ? [] : ['unshare', '--map-auto', '--map-root-user'];
  await succeed([...withIds, 'rm', '-rf', folder]);
}

/** The host's view: the pids of processes, in a box or not, whose command line holds `marker`. */
export function processesWith(marker: string) {
  return readdirSync('/proc').filter((pid) => {
    try {
      return /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes(marker);
    } catch {
      return false;
    }
  });
}

/** An argument for `sleep` that no other process has. */
export function uniqueSeconds() {
  return `600.${Math.floor(Math.random() * 1e9)}`;
}

export function peakMemory(pid: number) {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024;
}
