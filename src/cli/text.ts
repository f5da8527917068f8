import { SandpenError } from '../contract/errors.js';
import { decodeUnicode } from '../wire/text.js';

export function decodeText(bytes: Uint8Array, source: string): string {
  const text = decodeUnicode(bytes);
  if (text !== undefined) return text;
  throw new SandpenError('invalid_request', `${source} is not UTF-8 or UTF-16 text.`, 'Save it as UTF-8.');
}
