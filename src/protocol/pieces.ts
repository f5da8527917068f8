/** Cuts a stream into pieces of exactly `size`, and a shorter last one, which may be empty. */
export async function* piecesOf(content: AsyncIterable<Uint8Array>, size: number): AsyncGenerator<Buffer> {
  let held: Uint8Array[] = [];
  let bytes = 0;
  for await (let chunk of content) {
    while (bytes + chunk.length >= size) {
      yield Buffer.concat([...held, chunk.subarray(0, size - bytes)]);
      chunk = chunk.subarray(size - bytes);
      held = [];
      bytes = 0;
    }
    held.push(chunk);
    bytes += chunk.length;
  }
  yield Buffer.concat(held);
}
