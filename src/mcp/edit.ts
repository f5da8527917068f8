import { SandpenError } from '../api/errors.js';
import { MiB } from '../api/limits.js';
import { decoderFor } from '../protocol/text.js';

/** An edit holds the file in memory. */
export const EDITED_BYTES = 8 * MiB;

interface Edit {
  path: string;
  old_text: string;
  new_text: string;
  all: boolean;
}

const withCrlf = (text: string): string => text.replace(/\r?\n/g, '\r\n');

/** V8 searches for a longer text in a time that can be the product of both lengths. */
const NATIVE_SEARCH_LENGTH = 250;

/** `text.split(sought)`, by Knuth, Morris and Pratt's search, which reads a repetitive file only once. */
function splitAt(text: string, sought: string): string[] {
  if (sought.length <= NATIVE_SEARCH_LENGTH) return text.split(sought);
  // For each length that has matched, how much of it still does after a mismatch.
  const fallback = new Int32Array(sought.length + 1);
  function extend(matched: number, code: number): number {
    let length = matched;
    while (length > 0 && sought.charCodeAt(length) !== code) length = fallback[length] ?? 0;
    return sought.charCodeAt(length) === code ? length + 1 : 0;
  }
  for (let at = 1; at < sought.length; at++) fallback[at + 1] = extend(fallback[at] ?? 0, sought.charCodeAt(at));

  const parts: string[] = [];
  let start = 0;
  for (let at = 0, matched = 0; at < text.length; at++) {
    matched = extend(matched, text.charCodeAt(at));
    if (matched < sought.length) continue;
    parts.push(text.slice(start, at + 1 - matched));
    start = at + 1;
    matched = 0;
  }
  return [...parts, text.slice(start)];
}

/** Every other byte stays as it is, whatever the file's encoding, and new lines end as the file's do. */
export function applyEdit(bytes: Buffer, { path, old_text, new_text, all }: Edit): { bytes: Buffer; replaced: number } {
  const marked = bytes.length % 2 === 0 ? decoderFor(bytes).encoding : 'utf-8';
  // Latin-1 maps each byte to one character, so even bytes that are not UTF-8 survive the round trip.
  const encoding = marked === 'utf-8' ? 'latin1' : 'utf16le';
  const swapIfBigEndian = (data: Buffer) => (marked === 'utf-16be' ? Buffer.from(data).swap16() : data);
  const file = swapIfBigEndian(bytes).toString(encoding);
  const encoded = (text: string) => (encoding === 'latin1' ? Buffer.from(text).toString(encoding) : text);
  const onlyCrlf = file.includes('\r\n') && !/(?<!\r)\n/.test(file);
  const asGiven = onlyCrlf ? [] : splitAt(file, encoded(old_text));
  const isAsGiven = asGiven.length > 1;
  const spelled = isAsGiven ? encoded : (text: string) => encoded(withCrlf(text));

  const between = isAsGiven ? asGiven : splitAt(file, spelled(old_text));
  const replaced = between.length - 1;
  if (replaced === 0) {
    const hint = 'Read the file again, and copy the text exactly, with its indentation.';
    throw new SandpenError('invalid_request', `old_text is not in ${path}.`, hint);
  }
  if (replaced > 1 && !all) {
    const hint = 'Include more of the lines around it, or set `all` to replace each.';
    throw new SandpenError('invalid_request', `old_text is in ${path} ${replaced} times.`, hint);
  }
  const replacement = spelled(new_text);
  if (bytes.length + replaced * replacement.length > 4 * EDITED_BYTES) throw tooLargeToEdit(path);
  return { bytes: swapIfBigEndian(Buffer.from(between.join(replacement), encoding)), replaced };
}

export function tooLargeToEdit(path: string): SandpenError {
  return new SandpenError(
    'too_large',
    `${path} is too large to edit this way.`,
    'Use run_command, with sed or a script.',
  );
}
