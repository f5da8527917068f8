import type { Tables } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { inBackground } from '../../platform/util/async.js';
import { newSecret } from '../../platform/util/ids.js';

/** Notified when a server has finished removing layers. */
export const REMOVALS_TOPIC = 'layer-removals';

type Purpose = Tables['layer_holds']['purpose'];

export interface Hold extends Disposable {
  /** Aborts when its lease is lost. Other servers then no longer respect it. */
  signal: AbortSignal;
}

/** Tells every server what this one is doing with layers that no other row may name. */
export interface Holds {
  add(purpose: Purpose, layers: string[]): Promise<Hold>;
  /** Each held layer, and when its hold lapses unless it is renewed. */
  layers(purpose: Purpose): Promise<Map<string, number>>;
}

export function createHolds(platform: Platform): Holds {
  const { db, clock, notifier, serverId } = platform;
  const leases = platform.leases.on('layer_holds');
  // A row goes a moment after its hold has ended, so our own are judged from memory.
  const own = new Set<{ purpose: Purpose; layers: string[] }>();

  return {
    async add(purpose, layers) {
      const [id, hold] = [newSecret(), { purpose, layers }];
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

    async layers(purpose) {
      const theirs = await db
        .selectFrom('layer_holds')
        .select(['layers', 'lease_until'])
        .where('purpose', '=', purpose)
        .where('lease_owner', '<>', serverId)
        .where('lease_until', '>', clock.now())
        .execute();
      const held = new Map<string, number>();
      for (const row of theirs) for (const id of JSON.parse(row.layers)) held.set(id, row.lease_until ?? 0);
      for (const hold of own) if (hold.purpose === purpose) for (const id of hold.layers) held.set(id, Infinity);
      return held;
    },
  };
}
