import { makeDurable } from '../../platform/database/durability.js';
import type { Tables } from '../../platform/database/schema.js';
import { AsyncEvent } from '../../platform/events.js';
import type { Platform } from '../../platform/index.js';
import { createSemaphore, inBackground } from '../../platform/util/async.js';
import { newSecret } from '../../platform/util/ids.js';
import type { Layers } from '../../runtime/driver.js';

/** Notified when a server has finished removing layers. */
const REMOVALS_TOPIC = 'layer-removals';

type Purpose = Tables['layer_holds']['purpose'];

interface Hold extends Disposable {
  /** Aborts when its lease is lost. Other servers then no longer respect it. */
  signal: AbortSignal;
}

/** Tells every server what this one is doing with layers that no other row may name. */
function createHolds(platform: Platform) {
  const { db, clock, notifier, serverId, settings, signal } = platform;
  // On SQLite there is no other server to tell, which spares each create from an image two commits.
  const isAlone = !settings['database-url'];
  const leases = platform.leases.on('layer_holds');
  // A hold's row is deleted a moment after the hold ends, so this server's own holds are read from memory.
  const own = new Set<{ purpose: Purpose; layers: string[] }>();

  const readOthers = (purpose: Purpose) =>
    db
      .selectFrom('layer_holds')
      .select(['layers', 'lease_until'])
      .where('purpose', '=', purpose)
      .where('lease_owner', '<>', serverId)
      .where('lease_until', '>', clock.now())
      .execute();

  return {
    async add(purpose: Purpose, layers: string[]): Promise<Hold> {
      const hold = { purpose, layers };
      if (isAlone) {
        own.add(hold);
        return {
          signal,
          [Symbol.dispose]() {
            own.delete(hold);
            if (purpose === 'removal') notifier.notify(db, REMOVALS_TOPIC);
          },
        };
      }
      const id = newSecret();
      await db
        .insertInto('layer_holds')
        .values({ id, purpose, layers: JSON.stringify(layers), ...leases.fresh() })
        .execute();
      const lease = leases.keep(id);
      own.add(hold);
      return {
        signal: lease.signal,
        [Symbol.dispose]() {
          own.delete(hold);
          lease[Symbol.dispose]();
          const deleted = db.deleteFrom('layer_holds').where('id', '=', id).execute();
          const released = inBackground(platform, 'releasing layers', deleted);
          if (purpose === 'removal') released.then(() => notifier.notify(db, REMOVALS_TOPIC));
        },
      };
    },

    /** Each held layer, and when its hold lapses unless it is renewed. */
    async layers(purpose: Purpose): Promise<Map<string, number>> {
      const held = new Map<string, number>();
      for (const row of isAlone ? [] : await readOthers(purpose))
        for (const id of JSON.parse(row.layers)) held.set(id, row.lease_until ?? 0);
      for (const hold of own) if (hold.purpose === purpose) for (const id of hold.layers) held.set(id, Infinity);
      return held;
    },
  };
}

/** Decides when a layer may go. */
export type LayerGC = ReturnType<typeof createLayerGC>;

/** Those of the layers that no image, environment or box names. */
export type Unrecorded = (ids: string[]) => Promise<string[]>;

/** A user and a remover each record a hold and then look for the other's, so in a race at least one of them gives way. */
export function createLayerGC(platform: Platform, layers: Layers, unrecorded: Unrecorded) {
  const holds = createHolds(platform);
  const inTurn = createSemaphore(1);
  const removing = new AsyncEvent<string[]>();

  async function unneeded(ids: string[]): Promise<string[]> {
    // A layer is recorded before its hold ends, so reading the holds first cannot miss both.
    const held = await holds.layers('use');
    const free = ids.filter((id) => !held.has(id));
    return free.length > 0 ? unrecorded(free) : [];
  }

  return {
    /** Before layers go. Pre-started instances do not keep their layers, so a listener discards them here. */
    removing,

    /** No server removes these until the result is disposed. It waits out a removal that had already begun. */
    async hold(ids: string[]): Promise<Hold> {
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

    /** Removes the layers that nothing needs, of all or only of some. */
    collect: (among?: string[]): Promise<void> =>
      inTurn(async () => {
        const candidates = await unneeded(among ?? (await layers.list()));
        if (candidates.length === 0) return;
        using removal = await holds.add('removal', candidates);
        const unused = await unneeded(candidates);
        if (unused.length > 0) await removing.emit(unused);
        // Otherwise a power cut could bring back a row whose layer is gone.
        await makeDurable(platform.db);
        for (const id of unused) {
          removal.signal.throwIfAborted();
          await layers.remove(id);
        }
      }),
  };
}
