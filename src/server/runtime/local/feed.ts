import type { Writable } from 'node:stream';

/**
 * Writes to a program's stdin, and stops if the program does. Rejects only with the input's own error, and only once
 * the program has ended, so that nothing is still at work when the caller tidies up.
 */
export async function feed(input: AsyncIterable<Uint8Array>, stdin: Writable, ended: Promise<unknown>): Promise<void> {
  ended.catch(() => {});
  stdin.on('error', () => {});
  try {
    for await (const chunk of input) {
      const failure = await new Promise((resolve) => stdin.write(chunk, resolve));
      if (failure) break;
    }
  } finally {
    stdin.end();
    await ended;
  }
}
