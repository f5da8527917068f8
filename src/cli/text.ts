import { SandpenError } from '../api/errors.js';
import { decodeUnicode } from '../protocol/text.js';

export function decodeText(bytes: Uint8Array, source: string): string {
  const text = decodeUnicode(bytes);
  // No variable or argument can hold a zero byte. UTF-16 that lacks its byte-order mark is full of them.
  if (text !== undefined && !text.includes('\0')) return text;
  throw new SandpenError(
    'invalid_request',
    `${source} is not text in UTF-8, or in UTF-16 with a byte-order mark.`,
    'Save it as UTF-8.',
  );
}
