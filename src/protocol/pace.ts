const SLICE_MS = 2;

/**
 * Work on many files uses blocking calls, since a trip to the thread pool costs several times what the call does.
 * It awaits the function that this returns between its steps, which lets other work in every few milliseconds.
 */
export function createPacer(): () => Promise<void> | undefined {
  let sliceStart = Date.now();
  return () => {
    // The clock may be set back.
    if (Math.abs(Date.now() - sliceStart) < SLICE_MS) return undefined;
    return new Promise((resolve) => {
      setImmediate(() => {
        sliceStart = Date.now();
        resolve();
      });
    });
  };
}

// These go through a list of any length, and let other work in meanwhile.

export async function forEachPaced<Item>(items: Iterable<Item>, visit: (item: Item, index: number) => void) {
  const pace = createPacer();
  let index = 0;
  for (const item of items) {
    visit(item, index++);
    const turn = pace();
    if (turn) await turn;
  }
}

export async function mapPaced<Item, Result>(items: Iterable<Item>, change: (item: Item) => Result): Promise<Result[]> {
  const results: Result[] = [];
  await forEachPaced(items, (item) => results.push(change(item)));
  return results;
}

export async function filterPaced<Item>(items: Iterable<Item>, keep: (item: Item, index: number) => unknown) {
  const kept: Item[] = [];
  await forEachPaced(items, (item, index) => keep(item, index) && kept.push(item));
  return kept;
}

/** Of items with the same key, the last one stays. */
export async function indexPaced<Item, Key>(items: Iterable<Item>, keyOf: (item: Item) => Key) {
  const index = new Map<Key, Item>();
  await forEachPaced(items, (item) => index.set(keyOf(item), item));
  return index;
}

/** For a stream whose chunks are at hand. An `await` alone lets no other request in. */
export async function* paced<Chunk>(chunks: AsyncIterable<Chunk> | Iterable<Chunk>): AsyncGenerator<Chunk> {
  const pace = createPacer();
  for await (const chunk of chunks) {
    yield chunk;
    await pace();
  }
}
