import type { Tables } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { inBackground } from '../../platform/util/async.js';
import { newSecret } from '../../platform/util/ids.js';

type Purpose = Tables['layer_holds']['purpose'];

export interface Hold extends Disposable {
  /** Aborts when its lease is lost. Other servers then no longer respect it. */
  signal: AbortSignal;
}

/** Tells every server what this one is doing with layers that no other row may name. */
export interface Holds {
  add(purpose: Purpose, layers: string[]): Promise<Hold>;
  layers(purpose: Purpose): Promise<Set<string>>;
}

export function createHolds(platform: Platform): Holds {
  const { db, clock, serverId } = platform;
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
          inBackground(platform, 'letting go of layers', db.deleteFrom('layer_holds').where('id', '=', id).execute());
        },
      };
    },

    async layers(purpose) {
      const theirs = await db
        .selectFrom('layer_holds')
        .select('layers')
        .where('purpose', '=', purpose)
        .where('lease_owner', '<>', serverId)
        .where('lease_until', '>', clock.now())
        .execute();
      return new Set([
        ...theirs.flatMap(({ layers }): string[] => JSON.parse(layers)),
        ...[...own].flatMap((hold) => (hold.purpose === purpose ? hold.layers : [])),
      ]);
    },
  };
}
