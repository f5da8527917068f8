import { MiB } from '../api/limits.js';
import { concat } from '../protocol/frames.js';

type Chunks = AsyncIterable<Uint8Array>;

/** The most that the console shows of a file. */
export const SHOWN_BYTES = MiB;

export interface Excerpt {
  /** Undefined for what is not UTF-8 text. */
  text: string | undefined;
  whole: boolean;
}

export async function excerptOf(chunks: Chunks): Promise<Excerpt> {
  const parts: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of chunks) {
    parts.push(chunk);
    length += chunk.length;
    if (length > SHOWN_BYTES) break;
  }
  const bytes = concat(parts).subarray(0, SHOWN_BYTES);
  const whole = length <= SHOWN_BYTES;
  try {
    const text = new TextDecoder('utf8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: !whole });
    return { text: bytes.includes(0) ? undefined : text, whole };
  } catch {
    return { text: undefined, whole };
  }
}

export async function* chunksOf(file: Blob): Chunks {
  for (let at = 0; at < file.size; at += 8 * MiB)
    yield new Uint8Array(await file.slice(at, at + 8 * MiB).arrayBuffer());
}

/** The type is never the file's own, so that no browser would show it as a page of this origin. */
export async function saveAs(name: string, chunks: Chunks): Promise<void> {
  const parts: Blob[] = [];
  for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
  const href = URL.createObjectURL(new Blob(parts, { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
