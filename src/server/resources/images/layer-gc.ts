import { makeDurable } from '../../platform/database/durability.js';
import type { Platform } from '../../platform/index.js';
import { createSemaphore } from '../../platform/util/async.js';
import type { Layers } from '../../runtime/layers.js';
import { createHolds, type Hold, REMOVALS_TOPIC } from './holds.js';

/** Decides when a layer may go. */
export interface LayerGC {
  /** No server removes these until the result is disposed. It waits out a removal that had already begun. */
  hold(ids: string[]): Promise<Hold>;
  /** Removes the layers that nothing needs, of all or only of some. */
  collect(among?: string[]): Promise<void>;
}

/** Those of the layers that no image, environment or box names. */
export type Unrecorded = (ids: string[]) => Promise<string[]>;

/** A user and a remover each record a hold and then look for the other's, so in a race at least one of them gives way. */
export function createLayerGC(platform: Platform, layers: Layers, unrecorded: Unrecorded): LayerGC {
  const holds = createHolds(platform);
  const inTurn = createSemaphore(1);

  async function unneeded(ids: string[]): Promise<string[]> {
    // A layer is recorded before its hold ends: read in that order.
    const held = await holds.layers('use');
    const free = ids.filter((id) => !held.has(id));
    return free.length > 0 ? unrecorded(free) : [];
  }

  return {
    async hold(ids) {
      if (ids.length === 0) return { signal: platform.signal, [Symbol.dispose]() {} };
      const hold = await holds.add('use', ids);
      try {
        using removals = platform.notifier.subscribe([REMOVALS_TOPIC], platform.signal);
        for (;;) {
          const going = await holds.layers('removal');
          const lapses = ids.flatMap((id) => going.get(id) ?? []);
          if (lapses.length === 0) return hold;
          // A remover that has died notifies nobody.
          await removals.wait(Math.min(...lapses) - platform.clock.now());
        }
      } catch (error) {
        hold[Symbol.dispose]();
        throw error;
      }
    },

    collect: (among) =>
      inTurn(async () => {
        const likely = await unneeded(among ?? (await layers.list()));
        if (likely.length === 0) return;
        using removal = await holds.add('removal', likely);
        const doomed = await unneeded(likely);
        // Otherwise a power cut could bring back a row whose layer is gone.
        await makeDurable(platform.db);
        for (const id of doomed) {
          removal.signal.throwIfAborted();
          await layers.remove(id);
        }
      }),
  };
}
