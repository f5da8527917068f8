import { RECONNECT_MS } from '../../contract/limits.js';
import type { BoxRow } from '../store/schema.js';
import { theServer } from '../support/calls.js';
import { inBackground, repeat } from '../support/tasks.js';
import type { BoxContext } from './context.js';
import type { Converge } from './converge.js';
import type { Lifecycle } from './lifecycle.js';
import type { Pool } from './pool.js';
import { liveBoxes } from './rows.js';
import { leaseOf, transition } from './transitions.js';

const EVERY_MS = { deadlines: 250, deaths: 2000, pool: 10_000, strays: 600_000 };

interface Parts {
  pool: Pool;
  converge: Converge;
  lifecycle: Lifecycle;
}

/** Makes what exists agree with the database. */
export interface Reconciler {
  /** Takes over from the server that had this data folder. Call it before serving. */
  recover(): Promise<void>;
  /** Runs until the server stops. */
  run(): void;
  /** Finishes what this server has begun, so that it leaves only boxes behind. */
  finish(): Promise<void>;
}

export function createReconciler(context: BoxContext, { pool, converge, lifecycle }: Parts): Reconciler {
  const { db, driver, clock, serverId, activity, bundles } = context;
  const each = <Item>(name: string, items: Item[], work: (item: Item) => Promise<unknown>) =>
    Promise.all(items.map((item) => inBackground(context, name, work(item))));

  async function findDeaths(to: 'failed' | 'stopped'): Promise<void> {
    const up = liveBoxes(db).where('state', 'in', ['running', 'paused']);
    // At start-up, a change that was under way is no reason to pass a box over: nobody is making it.
    const boxes = await (to === 'stopped' ? up : up.where('lease_until', 'is', null)).execute();
    await each('checking a box', boxes, (box) => lifecycle.checkLost(box, to));
  }

  async function putToSleep(box: BoxRow): Promise<void> {
    const [to, action] =
      box.state === 'running' ? (['paused', 'box.pause'] as const) : (['stopped', 'box.stop'] as const);
    const changed = await transition(context, box, { to, cause: 'idle', by: [theServer(box), action] });
    if (changed) inBackground(context, 'putting an idle box to sleep', converge(box.id));
  }

  async function meetDeadlines(): Promise<void> {
    await activity.renew();
    const now = clock.now();
    const idle = liveBoxes(db)
      .where('state', 'in', ['running', 'paused'])
      .where('idle_at', '<=', now)
      .where('lease_until', 'is', null);
    await each('putting an idle box to sleep', await idle.execute(), putToSleep);

    const abandoned = await db.selectFrom('boxes').selectAll().where('expires_at', '<=', now).execute();
    await each('deleting a throwaway box', abandoned, (box) => lifecycle.remove(theServer(box), box, 'abandoned'));

    const old = await db.selectFrom('boxes').selectAll().where('delete_at', '<=', now).execute();
    await each("ending a box's lifetime", old, (box) => lifecycle.remove(theServer(box), box, 'lifetime'));

    const orphaned = db.updateTable('boxes').set(leaseOf(context)).where('lease_until', '<=', now).returning('id');
    each('finishing a change to a box', await orphaned.execute(), ({ id }) => converge(id));
  }

  async function clearStrays(): Promise<void> {
    // An instance is in the database before it exists, and moves from the pool to a box: read in that order.
    const found = await driver.list();
    const pooled = await db.selectFrom('pool').select('instance_id').execute();
    const owned = await db.selectFrom('boxes').select('instance_id').where('instance_id', 'is not', null).execute();
    const known = new Set([...pooled, ...owned].map(({ instance_id }) => instance_id));
    for (const instance of found) {
      if (!known.has(instance)) await inBackground(context, 'clearing a stray', driver.destroy(instance));
    }
  }

  async function pruneBundles(): Promise<void> {
    const started = liveBoxes(db).clearSelect().select('bundle').where('state', 'in', ['running', 'paused']);
    const used = await started.union(db.selectFrom('environments').select('bundle')).execute();
    await bundles.prune(used.flatMap(({ bundle }) => bundle ?? []));
  }

  return {
    async recover() {
      await db.deleteFrom('pool').where('server_id', '=', serverId).execute();
      await db.updateTable('boxes').set({ lease_until: 0 }).where('lease_owner', '=', serverId).execute();
      // The clients of throwaway boxes could not reach us, through no fault of theirs.
      const expires_at = clock.now() + RECONNECT_MS;
      await db.updateTable('boxes').set({ expires_at }).where('expires_at', '<', expires_at).execute();
      await findDeaths('stopped');
    },
    run() {
      inBackground(context, 'filling the pool', pool.fill());
      inBackground(context, 'clearing strays', clearStrays().then(driver.prune).then(pruneBundles));
      repeat(context, 'meeting deadlines', EVERY_MS.deadlines, meetDeadlines);
      repeat(context, 'checking boxes', EVERY_MS.deaths, () => findDeaths('failed'));
      repeat(context, 'filling the pool', EVERY_MS.pool, pool.fill);
      repeat(context, 'clearing strays', EVERY_MS.strays, clearStrays);
    },
    async finish() {
      const leased = db.selectFrom('boxes').select('id').where('lease_owner', '=', serverId);
      const deleted = await leased.where('deleted_at', 'is not', null).execute();
      await Promise.all([pool.empty(), each('clearing a deleted box', deleted, ({ id }) => converge(id))]);
      await clearStrays();
    },
  };
}
