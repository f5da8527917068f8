import type { IncomingMessage, ServerResponse } from 'node:http';
import { MiB } from '../../../api/limits.js';
import { borrowReads, MAX_READ_BYTES } from './borrowed.js';
import { collectBehind } from './garbage.js';

/** From this size on, the saving outweighs a new connection for the next request. */
const BULK_BYTES = 8 * MiB;
const BATCH_BYTES = MiB;

export function isBulk({ headers, statusCode }: IncomingMessage, method: string | undefined): boolean {
  const hasBody = method !== 'HEAD' && (statusCode === 200 || statusCode === 206);
  return hasBody && !headers['transfer-encoding'] && Number(headers['content-length']) >= BULK_BYTES;
}

/**
 * Passes a large body of known length straight from its socket, in large writes. Node's parser would copy every piece into a new
 * buffer, and collecting those costs more than all the rest. Call it once the parser has finished its present chunk.
 */
export function pourBulk(answer: IncomingMessage, response: ServerResponse): void {
  const { socket } = answer;
  let missing = Number(answer.headers['content-length']);
  let [filling, leaving] = [Buffer.allocUnsafe(BATCH_BYTES), Buffer.allocUnsafe(BATCH_BYTES)];
  let [filled, writing] = [0, false];

  function flush(): void {
    if (writing || filled === 0) return;
    const batch = filling.subarray(0, filled);
    [filling, leaving, filled, writing] = [leaving, filling, 0, true];
    response.write(batch, () => {
      writing = false;
      flush();
    });
    if (missing === 0) response.end();
    else socket.resume();
  }

  function take(chunk: Buffer): void {
    if (filled === 0) setImmediate(flush);
    const copied = chunk.copy(filling, filled, 0, Math.min(missing, chunk.length));
    filled += copied;
    missing -= copied;
    if (missing === 0) socket.destroy();
    if (filled + MAX_READ_BYTES <= BATCH_BYTES) return;
    socket.pause();
    flush();
  }

  // The parser never sees the end, and so reports the reply as cut short.
  answer.on('error', () => missing === 0 || response.destroy());
  for (const listener of socket.listeners('data')) socket.off('data', listener as typeof take);
  collectBehind(borrowReads(socket).on('data', take).resume());
  take(answer.read() ?? Buffer.alloc(0));
}
