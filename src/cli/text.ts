import { SandpenError } from '../contract/errors.js';

/** Editors and PowerShell add byte-order marks, and write UTF-16. */
export function decodeText(bytes: Uint8Array, source: string): string {
  const [first, second] = bytes;
  const little = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const big = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  try {
    return new TextDecoder(little ? 'utf-16le' : big ? 'utf-16be' : 'utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new SandpenError('invalid_request', `${source} is not UTF-8 or UTF-16 text.`, 'Save it as UTF-8.');
  }
}
