import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import { parseJson } from '../../http/body.js';

// In a stream of the Connect protocol, each message is a byte of flags, a 4-byte big-endian length, and JSON.

const HEADER_BYTES = 5;
const END_OF_STREAM = 2;

export function envelope(message: object, last = false): Buffer {
  const json = JSON.stringify(message);
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + Buffer.byteLength(json));
  bytes.writeUInt8(last ? END_OF_STREAM : 0);
  bytes.writeUInt32BE(bytes.write(json, HEADER_BYTES), 1);
  return bytes;
}

export async function* openEnvelopes(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<unknown, void> {
  let held: Uint8Array[] = [];
  let bytes = 0;
  let needed = HEADER_BYTES;
  for await (const chunk of chunks) {
    held.push(chunk);
    bytes += chunk.length;
    if (bytes < needed) continue;
    let rest = Buffer.concat(held);
    for (needed = lengthOfFirst(rest); rest.length >= needed; needed = lengthOfFirst(rest)) {
      yield parseJson(rest.toString('utf8', HEADER_BYTES, needed));
      rest = rest.subarray(needed);
    }
    held = [rest];
    bytes = rest.length;
  }
  if (bytes > 0) throw new SandpenError('invalid_request', 'The request ends in the middle of a message.');
}

/** The length of the first message with its header, or of a header alone if even that has not all arrived. */
function lengthOfFirst(bytes: Buffer): number {
  if (bytes.length < HEADER_BYTES) return HEADER_BYTES;
  if (bytes[0] !== 0) throw new SandpenError('invalid_request', 'A message is compressed, or has no envelope.');
  const length = bytes.readUInt32BE(1);
  if (length <= LIMITS.bodyBytes) return HEADER_BYTES + length;
  throw new SandpenError('too_large', `A message is over ${formatSize(LIMITS.bodyBytes)}.`, 'Send it in parts.');
}
