import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { KiB } from '../../../api/limits.js';
import type { Recycler } from '../../../protocol/stream-wire.js';

/** Node's own reads are of 64 KiB at most, and each chunk costs the same to relay, however long it is. */
const READ_BYTES = 512 * KiB;
/** A chunk this large shows that a transfer is under way. */
const BULK_BYTES = 32 * KiB;
const MAX_SPARES = 3;

/** A socket with no buffer of its own reads into this, and what it has read is copied out at once. */
const shared = Buffer.allocUnsafeSlow(READ_BYTES);

/** Memory that is given back is read into again. New memory for each chunk of a transfer would keep the garbage collector busy. */
export async function dialGuest(path: string): Promise<Socket & Recycler> {
  const spares: Uint8Array[] = [];
  const socket: Socket = connect({
    path,
    onread: {
      buffer: () => spares.pop() ?? shared,
      callback(length, buffer) {
        const chunk = buffer.subarray(0, length);
        if (buffer !== shared && length >= BULK_BYTES) return socket.push(chunk);
        if (buffer !== shared) spares.push(buffer);
        return socket.push(Buffer.from(chunk));
      },
    },
  });
  function recycle(memory: ArrayBufferLike): void {
    if (memory.byteLength < BULK_BYTES || spares.length >= MAX_SPARES) return;
    // A copy from `shared` is too short to read into, so a new buffer takes its place. A socket gets its first so.
    spares.push(memory.byteLength === READ_BYTES ? Buffer.from(memory) : Buffer.allocUnsafeSlow(READ_BYTES));
  }
  await once(socket, 'connect');
  return Object.assign(socket, { recycle });
}
