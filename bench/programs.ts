import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Duplex, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { expectOutput } from './measure.js';

/** Says on descriptor 3 that it is ready, and becomes the program when it gets a line back. */
const WAITING_SHELL = ['sh', '-c', 'echo >&3; read -r _ <&3 && exec "$@" 3>&-', 'sh'];

export interface Launch {
  env?: NodeJS.ProcessEnv;
  /** A program that runs the rest, such as `nsenter`. Its own time is not counted. */
  through?: string[];
}

/** Both reject unless the program's output holds what was expected. The times are those of `performance.now`. */
export interface Started {
  began: number;
  firstOutput(): Promise<number>;
  /** It also rejects if the program failed. */
  exit(): Promise<number>;
}

export async function run(argv: string[], env: NodeJS.ProcessEnv = process.env): Promise<string> {
  const [program = '', ...args] = argv;
  return (await promisify(execFile)(program, args, { env })).stdout;
}

/**
 * Forks now, and returns the function that starts the program. Forking this large process takes milliseconds, which
 * a caller with a small one would not pay, so they are charged to neither side.
 */
export async function prepare(argv: string[], expected: string, launch: Launch = {}): Promise<() => Started> {
  const [program = '', ...args] = [...(launch.through ?? []), ...WAITING_SHELL, ...argv];
  const child = spawn(program, args, { env: launch.env, stdio: ['ignore', 'pipe', 'pipe', 'pipe'] });
  const [, stdout, stderr, control] = child.stdio as [null, Readable, Readable, Duplex, undefined];
  let output = '';
  const printed = new Promise<number>((resolve) => {
    stdout.on('data', (chunk) => {
      resolve(performance.now());
      output += chunk;
    });
  });
  const exited = once(child, 'exit').then(() => performance.now());
  const complaints = text(stderr);
  const drained = once(stdout, 'end');

  async function exit(): Promise<number> {
    const [time, said] = await Promise.all([exited, complaints, drained]);
    if (child.exitCode !== 0) throw new Error(`${argv.join(' ')} failed: ${said}`);
    expectOutput(output, expected);
    return time;
  }

  async function firstOutput(): Promise<number> {
    const time = await Promise.race([printed, exit()]);
    expectOutput(output, expected);
    return time;
  }

  await Promise.race([once(control, 'data'), exit()]);
  return () => {
    const began = performance.now();
    control.end('\n');
    return { began, firstOutput, exit };
  };
}

/** The milliseconds to the first byte on the program's stdout. It resolves only once the program has ended. */
export async function timeToOutput(argv: string[], expected: string, launch?: Launch): Promise<number> {
  const { began, firstOutput, exit } = (await prepare(argv, expected, launch))();
  const time = await firstOutput();
  await exit();
  return time - began;
}

export async function timeToExit(argv: string[], expected: string, launch?: Launch): Promise<number> {
  const { began, exit } = (await prepare(argv, expected, launch))();
  return (await exit()) - began;
}
