import { connect, type Socket } from 'node:net';
import { KiB } from '../../../api/limits.js';

export const MAX_READ_BYTES = 256 * KiB;

const shared = Buffer.allocUnsafe(MAX_READ_BYTES);
const borrowers = new WeakSet<Socket>();

/** An ordinary connection to a Unix socket, but for its reads: Node would allocate 64 KB for each, however small. */
export function connectUnix(path: string): Socket {
  function callback(length: number): boolean {
    const bytes = shared.subarray(0, length);
    const goesStraightOn = borrowers.has(socket) && socket.readableFlowing && socket.readableLength === 0;
    return socket.push(goesStraightOn ? bytes : Buffer.from(bytes));
  }
  const socket = connect({ path, onread: { buffer: shared, callback } });
  return socket;
}

/** Promises that the socket's listeners keep no chunk beyond their call, which saves a copy of each. */
export function borrowReads(socket: Socket): Socket {
  borrowers.add(socket);
  return socket;
}
