import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { SandpenError } from '../api/errors.js';

export const NOT_TEXT = 'not text in UTF-8, or in UTF-16 with a byte-order mark';

export function notText(source: string): SandpenError {
  return new SandpenError('invalid_request', `${source} is ${NOT_TEXT}.`, 'Save it as UTF-8.');
}

/** Reads UTF-8, unless a byte-order mark says UTF-16. It throws at bad bytes, which `legacyHookDecode` would replace. */
export function decoderFor(start: Uint8Array) {
  return new TextDecoder(getBOMEncoding(start) ?? 'utf-8', { fatal: true });
}

/** `source` names the bytes in the error. */
export function decodeText(bytes: Uint8Array, source: string): string {
  try {
    return decoderFor(bytes).decode(bytes);
  } catch {
    throw notText(source);
  }
}
