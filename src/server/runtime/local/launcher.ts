import type { ChildProcess } from 'node:child_process';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';

/** Has the launcher take the steps that these words spell, and resolves to what they printed. */
export type Launch = (words: string[]) => Promise<string>;

interface Request {
  out: Buffer[];
  err: Buffer[];
  resolve(output: string): void;
  reject(error: Error): void;
}

const textOf = (chunks: Buffer[]) => Buffer.concat(chunks).toString();

/** The server's side of Launcher.pm. `spawn` starts a launcher: at the first request, and again after one has died. */
export function createLauncher(spawn: () => ChildProcess): Launch {
  let current: Launch | undefined;
  return async (words) => {
    if (words.some((word) => word.includes('\0'))) throw new Error('A path or an argument holds a NUL.');
    current ??= connect(spawn(), () => {
      current = undefined;
    });
    return current(words);
  };
}

function connect(child: ChildProcess, onEnd: () => void): Launch {
  const streams = [child.stdin, child.stdout, child.stderr] as [Socket, Socket, Socket];
  const [requests, replies, complaints] = streams;
  const pending = new Map<string, Request>();
  let lastId = 0;
  let stderr = '';
  let hasEnded = false;

  function end(why: string): void {
    if (hasEnded) return;
    hasEnded = true;
    onEnd();
    // This tells the launcher's children that nobody waits for them, so those that have no lock yet give up.
    for (const stream of streams) stream.destroy();
    for (const { reject } of pending.values()) reject(new Error(stderr.trim() || why));
  }

  function receive(line: string): void {
    const [id = '', kind, value = ''] = line.split(' ');
    const request = pending.get(id);
    if (!request) return;
    if (kind === 'out' || kind === 'err') return void request[kind].push(Buffer.from(value, 'hex'));
    pending.delete(id);
    // An idle launcher must not keep this process from exiting.
    if (pending.size === 0) child.unref();
    if (value === '0') request.resolve(textOf(request.out));
    else request.reject(new Error(textOf(request.err).trim() || `The launcher's step ended with status ${value}.`));
  }

  child.on('error', (error) => end(`The launcher could not start: ${error.message}`));
  // Its last words may arrive just after its exit.
  child.on('exit', (code, signal) => setImmediate(end, `The launcher exited with ${signal ?? code}.`));
  complaints.on('data', (chunk) => {
    stderr = `${stderr}${chunk}`.slice(-2000);
  });
  createInterface(replies)
    .on('line', receive)
    .on('error', () => {});
  // A broken stream means that the launcher has died, which its exit reports.
  for (const stream of streams) stream.on('error', () => {}).unref();

  return (words) =>
    new Promise((resolve, reject) => {
      const id = `${++lastId}`;
      const request = `${id}\0${words.join('\0')}\0`;
      pending.set(id, { out: [], err: [], resolve, reject });
      child.ref();
      requests.write(`${Buffer.byteLength(request)}\n${request}`);
    });
}
