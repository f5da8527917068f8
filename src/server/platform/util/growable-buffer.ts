/** Gathers bytes by copying them. A list of a guest's chunks would keep an object, and a whole read, for each byte. */
export class GrowableBuffer {
  #room = Buffer.alloc(0);
  #length = 0;

  get bytes(): Buffer {
    return this.#room.subarray(0, this.#length);
  }

  add(chunk: Uint8Array): void {
    const length = this.#length + chunk.length;
    if (length > this.#room.length) this.#room = Buffer.concat([this.bytes], Math.max(length, this.#room.length * 2));
    this.#room.set(chunk, this.#length);
    this.#length = length;
  }
}

export async function gather(chunks: AsyncIterable<Uint8Array>): Promise<Buffer> {
  const pile = new GrowableBuffer();
  for await (const chunk of chunks) pile.add(chunk);
  return pile.bytes;
}
