import { once } from 'node:events';
import { PassThrough, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { messageOf, SandpenError } from '../../../../api/errors.js';

export interface Part {
  /** With its folders, which most parsers take away. */
  filename: string | undefined;
  /** It must be read to its end before the next part comes. It throws if the upload is cut short. */
  content: AsyncIterable<Uint8Array>;
}

/** Passes a body on, and blames the upload for any failure. */
export async function* wellFormed(content: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  try {
    yield* content;
  } catch (cause) {
    throw malformed(cause);
  }
}

function malformed(cause: unknown): SandpenError {
  if (cause instanceof SandpenError) return cause;
  return new SandpenError('invalid_request', `The upload is malformed: ${messageOf(cause).slice(0, 200)}`);
}

/** The parts of a form that are named `file`. */
export async function* filesIn(body: AsyncIterable<Uint8Array>, contentType: string): AsyncGenerator<Part> {
  const { Busboy } = await import('@fastify/busboy');
  const parts = new PassThrough({ objectMode: true, highWaterMark: 1 });
  let current: Readable | undefined;
  function fail(cause: unknown): void {
    for (const stream of [current, parts]) stream?.destroy(malformed(cause));
  }

  /** Adds back-pressure for many small files. The parser applies it only within a large one. */
  async function* paced(): AsyncGenerator<Uint8Array> {
    for await (const chunk of body) {
      yield chunk;
      if (parts.writableNeedDrain) await once(parts, 'drain');
    }
  }

  try {
    const isPartAFile = (field: string | undefined) => field === 'file';
    const parser = new Busboy({
      headers: { 'content-type': contentType },
      preservePath: true,
      isPartAFile,
      limits: { fields: 0 },
    });
    parser.on('file', (_field, content, filename: string | undefined) => {
      current = content.on('error', fail);
      // A form percent-encodes only these three characters of a name, and leaves a percent sign as it is.
      parts.write({
        filename: filename?.replace(/%(22|0A|0D)/g, decodeURIComponent),
        content: wellFormed(content),
      } satisfies Part);
    });
    parser.on('error', fail).on('finish', () => parts.end());
    pipeline(paced, parser).catch(fail);
  } catch (cause) {
    throw malformed(cause);
  }
  yield* parts;
}
