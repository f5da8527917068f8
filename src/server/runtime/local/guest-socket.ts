import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { KiB } from '../../../api/limits.js';

/** Every socket reads into this, and what it has read is copied out at once. */
const readBuffer = Buffer.allocUnsafeSlow(512 * KiB);

/** Node's own reads are of 64 KiB at most. Relaying a chunk costs more than copying it, so larger ones are cheaper. */
export async function dialGuest(path: string): Promise<Socket> {
  const callback = (length: number): boolean => socket.push(Buffer.from(readBuffer.subarray(0, length)));
  const socket: Socket = connect({ path, onread: { buffer: readBuffer, callback } });
  await once(socket, 'connect');
  return socket;
}
