import { guestReplies } from '../../../protocol/guest.js';
import { SERVERS_TOPIC } from '../../platform/jobs.js';
import { ofDeadServer } from '../../platform/membership.js';
import { inBackground, pause, singleflight } from '../../platform/util/async.js';
import { newId, newSecret } from '../../platform/util/ids.js';
import type { BoxContext } from './context.js';
import { bareGuest } from './guest-client.js';
import { defaultLimits } from './settings.js';

/** A refill waits, so that the box which was just taken has the CPU first. It waits longer while the pool has others. */
const REFILL_DELAY_MS = { empty: 50, stocked: 300 };

const POOL_TOPIC = 'pool';
/** For a pool that could not be filled, for want of room or because a start failed. */
const RETRY_MS = 10_000;

export interface PreStarted {
  instance_id: string;
  boot_secret: string;
}

/** Instances that are started ahead of time, and belong to no box yet. One that has been taken never comes back. */
export interface Pool {
  /** Gives the box one of them, if there is one. */
  take(boxId: string, bundle: string): Promise<PreStarted | undefined>;
  /** Starts instances until this server has `--pool-size` of them. Any server may take any server's. */
  fill(): Promise<void>;
  /** Keeps the pool filled, until the server stops. */
  run(): void;
  ready(): Promise<number>;
  /** Destroys this server's share. */
  empty(): Promise<void>;
}

export function createPool(context: BoxContext): Pool {
  const { db, driver, settings, serverId, signal, clock, notifier, bundles, requireCapacity } = context;
  const shared = singleflight<void>();
  const own = () => db.selectFrom('pool').select('instance_id').where('server_id', '=', serverId);
  const ready = async () => (await own().where('ready', '=', 1).where('bundle', '=', bundles.current).execute()).length;
  const missing = async () => settings['pool-size'] - (await ready());
  let filling = Promise.resolve();

  async function discard(instance_id: string): Promise<void> {
    const row = db.deleteFrom('pool').where('instance_id', '=', instance_id).returning('instance_id');
    if (await row.executeTakeFirst()) await driver.runtime.destroy(instance_id);
  }

  async function addOne(): Promise<void> {
    const instance_id = newId('instance');
    const secret = newSecret();
    const bundle = bundles.current;
    const image = driver.capabilities.pullsImages
      ? { image: driver.capabilities.pullsImages.defaultImage, imageLayers: [] }
      : { image: 'host', imageLayers: null };
    const shape = { ...image, snapshots: [], disk: null, bundle };
    await db
      .insertInto('pool')
      .values({ instance_id, server_id: serverId, boot_secret: secret, bundle, ready: 0 })
      .execute();
    try {
      await driver.runtime.start(instance_id, { secret, shape, limits: defaultLimits(driver, settings) });
      await bareGuest(driver, instance_id, secret).ask('warm', {}, guestReplies.done, signal);
      await db.updateTable('pool').set({ ready: 1 }).where('instance_id', '=', instance_id).execute();
    } catch (error) {
      await discard(instance_id);
      throw error;
    }
  }

  /** Waits for every start even if one fails, so that `empty` never races a start. */
  async function addSome(count: number): Promise<void> {
    const added = Array.from({ length: count }, addOne);
    await Promise.allSettled(added);
    await Promise.all(added);
  }

  function fill(): Promise<void> {
    const hasRoom = () => Promise.all([requireCapacity('disk'), requireCapacity('memory')]).then(Boolean, () => false);
    filling = shared('fill', async () => {
      const stale = await own().where('bundle', '<>', bundles.current).execute();
      const orphaned = await db.selectFrom('pool').select('instance_id').where(ofDeadServer(context)).execute();
      for (const { instance_id } of [...stale, ...orphaned]) await discard(instance_id);
      for (let count = await missing(); count > 0 && !signal.aborted && (await hasRoom()); count = await missing())
        await addSome(Math.min(count, driver.host.sizing.refillsAtOnce));
    });
    return filling;
  }

  /** Returns when to try again, if some are still missing. */
  async function refill(): Promise<number | undefined> {
    await pause(REFILL_DELAY_MS.empty, signal);
    if ((await ready()) > 0) await pause(REFILL_DELAY_MS.stocked, signal);
    await inBackground(context, 'filling the pool', fill());
    return (await missing()) > 0 ? clock.now() + RETRY_MS : undefined;
  }

  return {
    fill,
    run: () => notifier.loop('filling the pool', [POOL_TOPIC, SERVERS_TOPIC], refill),
    ready,
    async take(boxId, bundle) {
      if (settings['pool-size'] === 0) return undefined;
      return db.transaction().execute(async (trx) => {
        const oldest = trx
          .selectFrom('pool')
          .select('instance_id')
          .where('ready', '=', 1)
          .where('bundle', '=', bundle)
          .orderBy('instance_id')
          .limit(1);
        const takeOldest = () =>
          trx.deleteFrom('pool').where('instance_id', '=', oldest).returningAll().executeTakeFirst();
        let taken = await takeOldest();
        // On PostgreSQL two creates can race for one row. The loser deletes nothing, and tries the next.
        while (!taken && (await oldest.executeTakeFirst())) taken = await takeOldest();
        if (!taken) return undefined;
        await notifier.notify(trx, POOL_TOPIC);
        const ours = context.jobs('boxes').fenced(trx, boxId);
        // Throwing rolls back, which returns the instance to the pool.
        if (!(await ours.set({ instance_id: taken.instance_id }).returning('id').executeTakeFirst()))
          throw new Error('Another server has taken the box over.');
        return taken;
      });
    },
    async empty() {
      await filling.catch(() => {});
      await Promise.all((await own().execute()).map(({ instance_id }) => discard(instance_id)));
    },
  };
}
