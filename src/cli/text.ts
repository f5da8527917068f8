import { decodeText, notText } from '../protocol/text.js';

/** For text that becomes a variable or an argument, which cannot hold a zero byte. */
export function decodeValue(bytes: Uint8Array, source: string): string {
  const text = decodeText(bytes, source);
  if (text.includes('\0')) throw notText(source);
  return text;
}
