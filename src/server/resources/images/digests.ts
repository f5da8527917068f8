import { createHash } from 'node:crypto';
import { SandpenError } from '../../../api/errors.js';

export const DIGEST = /^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

const algorithmOf = (digest: string): string => digest.slice(0, digest.indexOf(':'));

export function damaged(message: string): SandpenError {
  return new SandpenError('invalid_request', message, 'Build or save the image again.');
}

/** Passes bytes on, and throws in place of ending unless they are the ones expected. */
export async function* verified(
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  { digest, size }: { digest?: string; size?: number },
  what: string,
): AsyncGenerator<Uint8Array> {
  const hash = digest ? createHash(algorithmOf(digest)) : undefined;
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (size !== undefined && bytes > size) throw damaged(`${what} is longer than its stated ${size} bytes.`);
    hash?.update(chunk);
    yield chunk;
  }
  if (size !== undefined && bytes < size) throw damaged(`${what} is shorter than its stated ${size} bytes.`);
  if (digest && digest !== `${algorithmOf(digest)}:${hash?.digest('hex')}`)
    throw damaged(`${what} does not match its digest, ${digest}.`);
}
