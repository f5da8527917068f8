import type { Bytes } from '../store/blobs.js';

export async function* limited(chunks: Bytes, max: number, tooLarge: () => Error): Bytes {
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > max) throw tooLarge();
    yield chunk;
  }
}

/** The first chunk, and then the whole stream again. */
export async function peek(chunks: Bytes): Promise<{ head: Buffer; all: Bytes } & AsyncDisposable> {
  const iterator = chunks[Symbol.asyncIterator]();
  const first = await iterator.next();
  async function* all(): Bytes {
    for (let step = first; !step.done; step = await iterator.next()) yield step.value;
  }
  return {
    head: Buffer.from(first.done ? [] : first.value.subarray(0, 1024)),
    all: all(),
    [Symbol.asyncDispose]: async () => void (await iterator.return?.()),
  };
}

/** Editors and PowerShell add byte-order marks, and write UTF-16 or Windows-1252. */
export function decodeLeniently(bytes: Uint8Array): string {
  const [first, second] = bytes;
  const little = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const big = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  try {
    return new TextDecoder(little ? 'utf-16le' : big ? 'utf-16be' : 'utf-8', { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder('windows-1252').decode(bytes);
  }
}
