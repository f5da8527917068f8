import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { LIMITS } from '../../../api/limits.js';
import { piecesOf } from '../../../protocol/pieces.js';
import { CHUNK_BYTES } from '../../../protocol/place.js';
import { type Content, ContentHasher } from '../../../protocol/tree/contents.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { gather } from '../../platform/util/growable-buffer.js';

/** Writes files' contents into one blob, end to end and each once, up to a base's limits. */
export class ContentWriter implements Disposable {
  /** Where each content starts, by its hash. */
  readonly offsets: Record<string, number> = {};
  readonly #stream = new PassThrough({ objectMode: true, highWaterMark: 4 });
  readonly #stored: Promise<unknown>;
  #batch: Buffer[] = [];
  #flushed = 0;
  #size = 0;

  constructor(store: (content: Bytes) => Promise<unknown>) {
    this.#stream.on('error', () => {});
    this.#stored = store(piecesOf(this.#stream, CHUNK_BYTES));
    this.#stored.catch(() => {});
  }

  /** Passes a file's bytes on, and returns its hash. If it is not kept, the result has git's id for it. */
  async *pass(size: number, content: Bytes): AsyncGenerator<Uint8Array, Content> {
    if (size <= LIMITS.mergedFileBytes) {
      const bytes = await gather(content);
      yield bytes;
      return await this.add(bytes);
    }
    const hasher = new ContentHasher(size);
    for await (const chunk of content) {
      hasher.update(chunk);
      yield chunk;
    }
    return hasher.digest();
  }

  async add(bytes: Buffer): Promise<Content> {
    const content = new ContentHasher(bytes.length).update(bytes).digest();
    if (content.hash in this.offsets) return content;
    if (this.#size + bytes.length > LIMITS.baseBytes)
      return new ContentHasher(bytes.length, true).update(bytes).digest();
    this.offsets[content.hash] = this.#size;
    this.#batch.push(bytes);
    this.#size += bytes.length;
    if (this.#size - this.#flushed >= CHUNK_BYTES) await this.#flush();
    return content;
  }

  /** Returns the blob's size, once it is on disk. */
  async finish(): Promise<number> {
    await this.#flush();
    this.#stream.end();
    await this.#stored;
    return this.#size;
  }

  [Symbol.dispose](): void {
    if (!this.#stream.writableEnded) this.#stream.destroy(new Error('The base was given up.'));
  }

  async #flush(): Promise<void> {
    const bytes = Buffer.concat(this.#batch);
    this.#batch = [];
    this.#flushed = this.#size;
    if (!this.#stream.write(bytes)) await Promise.race([this.#stored, once(this.#stream, 'drain')]);
  }
}
