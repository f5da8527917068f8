import { pack } from 'tar-stream';
import { SandpenError } from '../api/errors.js';
import { MiB } from '../api/limits.js';
import { piecesOf } from './pieces.js';
import { tarEntries } from './tar-entries.js';

// Named streams, one after another in a tar. A tar states each size in advance, so a part goes in as numbered pieces,
// NAME.0, NAME.1 and so on. The first that is shorter than PIECE_BYTES is its last.

const PIECE_BYTES = 4 * MiB;

type Bytes = AsyncIterable<Uint8Array>;
export type AddPart = (name: string, content: Bytes | string) => Promise<void>;

/** Ends only once `fill` has, also when the reader leaves early. */
export async function* packParts(fill: (add: AddPart) => Promise<void>): AsyncGenerator<Uint8Array> {
  const tar = pack();
  const addPiece = (name: string, piece: Buffer) =>
    new Promise<void>((done, fail) => {
      // The tar stream reports the same error to the reader.
      tar.entry({ name, mode: 0o600 }, piece, (error) => (error ? fail(error) : done())).on('error', () => {});
    });
  const add: AddPart = async (name, content) => {
    let index = 0;
    for await (const piece of piecesOf(bytesOf(content), PIECE_BYTES)) await addPiece(`${name}.${index++}`, piece);
  };
  const filling = fill(add).then(
    () => tar.finalize(),
    (error) => tar.destroy(error),
  );
  try {
    yield* tar as Bytes;
  } finally {
    await filling;
  }
}

async function* bytesOf(content: Bytes | string): Bytes {
  yield* typeof content === 'string' ? [Buffer.from(content)] : content;
}

/** What the reader leaves of a part is skipped. */
export async function* unpackParts(tar: Bytes): AsyncGenerator<{ name: string; content: Bytes }> {
  const entries = tarEntries(tar);
  const broken = () => new SandpenError('invalid_request', 'A piece is missing or out of place.');
  for await (let entry of entries) {
    const name = entry.header.name.replace(/\.\d+$/, '');
    const chunks = (async function* () {
      for (let index = 0; entry.header.name === `${name}.${index}`; index++) {
        yield* entry.content;
        if (entry.header.size !== PIECE_BYTES) return;
        entry = (await entries.next()).value ?? entry;
      }
      throw broken();
    })();
    const content = { [Symbol.asyncIterator]: () => ({ next: () => chunks.next() }) };
    yield { name, content };
    for await (const _ of content);
  }
}
