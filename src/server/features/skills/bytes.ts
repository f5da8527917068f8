import type { Bytes } from '../../platform/blobs/blobs.js';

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
    async [Symbol.asyncDispose]() {
      await iterator.return?.();
    },
  };
}
