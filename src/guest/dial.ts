import { connect, type NetConnectOpts, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { KiB } from '../api/limits.js';
import { splice } from '../protocol/splice.js';

const SMALL = 16 * KiB;
const LARGE = 512 * KiB;

/**
 * A connection to be joined to another socket. Downloads arrive on it, so it reads into one buffer of its own, where
 * Node would allocate for every 64 KB. It reads nothing until it is joined.
 */
export function dial(options: NetConnectOpts): { socket: Socket; join(other: Duplex): void } {
  let buffer = Buffer.allocUnsafe(SMALL);
  let sink: Duplex | undefined;

  function callback(length: number): boolean {
    let waiting = false;
    sink?.write(buffer.subarray(0, length), () => waiting && socket.resume());
    // Until the kernel has taken it all, the buffer is not ours to fill again.
    waiting = sink?.writableLength !== 0;
    if (length === SMALL && buffer.length === SMALL) buffer = Buffer.allocUnsafe(LARGE);
    return !waiting;
  }

  const socket = connect({ ...options, allowHalfOpen: true, onread: { buffer: () => buffer, callback } });
  socket.on('error', () => {}).pause();
  return {
    socket,
    join(other) {
      sink = other;
      splice(socket, other);
    },
  };
}
