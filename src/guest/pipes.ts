import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { StreamName } from '../protocol/frames.js';
import type { Owner } from '../protocol/place.js';
import { giveTo, growPipe, pipe } from './libc.js';
import type { Output } from './output.js';
import { readBuffer, readInto, type Stdio } from './stdio.js';

/** A background process may keep the pipes open forever. It gets this long to finish, as `> >(tee log)` needs. */
const LINGER_MS = 100;
/** A larger pipe needs fewer reads, but counts against a kernel limit that all boxes share. So only a busy one grows. */
const READS_BEFORE_GROWING = 256;

export function openPipes(output: Output, owner: Owner, withStdin: boolean): Stdio {
  function ownedPipe(): ReturnType<typeof pipe> {
    const ends = pipe();
    // Opening /dev/stdout checks the pipe's owner.
    giveTo(ends.read, owner.uid, owner.gid);
    return ends;
  }

  function collect(stream: StreamName): { child: number; socket: Socket; closed: Promise<unknown> } {
    const { read, write } = ownedPipe();
    let reads = 0;
    const grow = () => ++reads === READS_BEFORE_GROWING && growPipe(read, readBuffer.length);
    const socket = new Socket({ fd: read, readable: true, writable: false, ...readInto(output, stream, grow) });
    socket.on('error', () => {}).on('end', () => socket.destroy());
    return { child: write, socket, closed: new Promise((resolve) => socket.on('close', resolve)) };
  }

  const stdout = collect('stdout');
  const stderr = collect('stderr');
  const stdin = withStdin ? ownedPipe() : undefined;
  const input = stdin && new Socket({ fd: stdin.write, readable: false, writable: true }).on('error', () => {});
  const child: Stdio['child'] = [stdin?.read ?? 'ignore', stdout.child, stderr.child];
  output.onWritable = () => {
    stdout.socket.resume();
    stderr.socket.resume();
  };

  return {
    child,
    spawned() {
      for (const fd of child) if (fd !== 'ignore') closeSync(fd);
    },
    async write(bytes) {
      if (!input?.writable) return false;
      return new Promise((resolve) => input.write(bytes, (error) => resolve(!error)));
    },
    async closeInput() {
      input?.destroySoon();
    },
    async drain() {
      input?.destroy();
      let timer: NodeJS.Timeout | undefined;
      const lingered = new Promise((resolve) => {
        // The extra turn of the event loop reads the pipes even if a busy host let the time pass unused.
        timer = setTimeout(() => setImmediate(resolve), LINGER_MS);
      });
      await Promise.race([Promise.all([stdout.closed, stderr.closed]), lingered]);
      clearTimeout(timer);
    },
  };
}
