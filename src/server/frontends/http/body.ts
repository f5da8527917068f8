import type { IncomingMessage } from 'node:http';
import { messageOf, SandpenError } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { formatSize } from '../../../api/units.js';
import { measureJson } from '../../../protocol/json.js';

const UTF8 = new TextDecoder('utf8', { fatal: true });

/** Breaking out of this iterator leaves the socket open, so that the error can still be sent. */
export function chunksOf(request: IncomingMessage): AsyncIterable<Uint8Array> {
  return { [Symbol.asyncIterator]: () => request.iterator({ destroyOnReturn: false }) };
}

/** Listeners cost a small request much less than `chunksOf` does. */
function readBytes(request: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const refuse = () => reject(new SandpenError('too_large', `The request's body is over ${formatSize(maxBytes)}.`));
    if (Number(request.headers['content-length']) > maxBytes) return refuse();
    if (request.destroyed) return reject(request.errored);
    const chunks: Buffer[] = [];
    let bytes = 0;
    request.on('data', (chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes > maxBytes) refuse();
      else chunks.push(chunk);
    });
    request.on('end', () => resolve(Buffer.concat(chunks))).on('error', reject);
  });
}

export async function readText(request: IncomingMessage, maxBytes: number = LIMITS.bodyBytes): Promise<string> {
  const bytes = await readBytes(request, maxBytes);
  try {
    return UTF8.decode(bytes);
  } catch {
    throw new SandpenError('invalid_request', "The request's body is not UTF-8.", 'Send uncompressed JSON, in UTF-8.');
  }
}

/** Any media type is read as JSON, since `curl -d` labels it as a form. No body is `{}`. */
export function parseJson(text: string): unknown {
  if (text.trim() === '') return {};
  const { depth, commas } = measureJson(text);
  if (commas >= LIMITS.jsonValues)
    throw new SandpenError('too_large', `The request's body holds over ${LIMITS.jsonValues} values.`);
  if (depth > LIMITS.jsonDepth) {
    throw new SandpenError('invalid_request', `The request's body nests deeper than ${LIMITS.jsonDepth} levels.`);
  }
  try {
    return JSON.parse(text);
  } catch (error) {
    // The parser quotes the text, which may hold a secret.
    throw new SandpenError(
      'invalid_request',
      `The request's body is not JSON: ${messageOf(error)
        .replace(/, (\.\.\.)?".*/s, '')
        .slice(0, 200)}`,
    );
  }
}
