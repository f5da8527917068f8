import type { IncomingMessage, ServerResponse } from 'node:http';
import { KiB, MiB } from '../../contract/limits.js';
import { collectBehind } from './garbage.js';

/** From this size on, the saving outweighs a new connection for the next request. */
const BULK_BYTES = 8 * MiB;
const BATCH_BYTES = 256 * KiB;

export function isBulk({ headers, statusCode }: IncomingMessage, method: string | undefined): boolean {
  const hasBody = method !== 'HEAD' && (statusCode === 200 || statusCode === 206);
  return hasBody && !headers['transfer-encoding'] && Number(headers['content-length']) >= BULK_BYTES;
}

/**
 * Passes a large body of known length straight from its socket. Node's parser would copy every piece into a new
 * buffer, and collecting those costs more than all the rest. Call it once the parser has finished its present chunk.
 */
export function pourBulk(answer: IncomingMessage, response: ServerResponse): void {
  const { socket } = answer;
  let missing = Number(answer.headers['content-length']);
  let batch: Buffer[] = [];
  let batched = 0;

  function flush(): void {
    if (batch.length === 0) return;
    response.cork();
    for (const piece of batch) response.write(piece);
    response.uncork();
    [batch, batched] = [[], 0];
    if (missing === 0) response.end();
    else if (response.writableNeedDrain) socket.pause();
  }

  function take(chunk: Buffer): void {
    const piece = chunk.subarray(0, missing);
    missing -= piece.length;
    batched += piece.length;
    if (batch.push(piece) === 1) setImmediate(flush);
    if (batched >= BATCH_BYTES || missing === 0) flush();
    if (missing === 0) socket.destroy();
  }

  // The parser never sees the end, and so reports the reply as cut short.
  answer.on('error', () => missing === 0 || response.destroy());
  for (const listener of socket.listeners('data')) socket.off('data', listener as typeof take);
  take(answer.read() ?? Buffer.alloc(0));
  response.on('drain', () => socket.resume());
  collectBehind(socket.on('data', take).resume());
}
