import type { Layers } from '../drivers/layers.js';
import { createQueue, createTurns } from '../support/tasks.js';

/** Decides when a layer may go. */
export interface Keeper {
  /** No collection removes these until the result is disposed. */
  hold(ids: string[]): Disposable;
  /** For a layer that is held. Waits out a removal that had already begun, so the answer stays true. */
  has(id: string): Promise<boolean>;
  collect(): Promise<void>;
}

export function createKeeper(layers: Layers, recorded: () => Promise<string[]>): Keeper {
  const holds = new Set<string[]>();
  const [inTurn, alone] = [createTurns(), createQueue(1)];
  /** All that was held at any time during this collection: its holder may have recorded it after we looked. */
  let spared: Set<string> | undefined;

  return {
    hold(ids) {
      const own = [...ids];
      holds.add(own);
      for (const id of own) spared?.add(id);
      return { [Symbol.dispose]: () => void holds.delete(own) };
    },
    has: (id) => inTurn(id, () => layers.has(id)),
    collect: () =>
      alone(async () => {
        const kept = new Set([...holds].flat());
        spared = kept;
        try {
          // Folders first: a snapshot is recorded before its folder exists.
          const present = await layers.list();
          for (const id of await recorded()) kept.add(id);
          for (const id of present) await inTurn(id, async () => kept.has(id) || layers.remove(id));
        } finally {
          spared = undefined;
        }
      }),
  };
}
