import { ignore } from '../../../api/errors.js';
import { BATCH, inBatches } from '../../platform/database/paging.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { inBackground, pause, repeat } from '../../platform/util/async.js';
import type { BoxContext } from './context.js';
import type { Converge } from './converge.js';
import { createDeadlineEnforcer } from './deadlines.js';
import type { Lifecycle } from './lifecycle.js';
import type { Pool } from './pool.js';
import { BOXES_TOPIC, instancesOf, listBoxes } from './rows.js';
import { transition } from './transitions.js';

/** The first two timers make no query while nothing changes. */
const EVERY_MS = { holds: 1000, deaths: 2000, orphans: 600_000 };
/** The pause between batches of boxes, so that checking very many is a steady load and no burst. */
const BATCH_PAUSE_MS = 100;

export type Reconciler = ReturnType<typeof createReconciler>;

/** Makes the driver's instances agree with the database: at start-up, while the server runs, and as it stops. */
export function createReconciler(context: BoxContext, converge: Converge, lifecycle: Lifecycle, pool: Pool) {
  const { db, driver, serverId, activity, bundles, notifier, signal } = context;
  const jobs = context.jobs('boxes');
  const deadlines = createDeadlineEnforcer(context, converge, lifecycle);
  const resume = ({ id }: Pick<BoxRow, 'id'>) => converge(id);
  const readUp = () => listBoxes(db, { states: ['running', 'paused'] });
  /** The boxes that are running or paused. It reads the database only after a change. */
  const up = notifier.cached([BOXES_TOPIC], readUp);
  let stoppedBy: string | undefined;

  /** One pass that puts each box whose processes are gone into the given state. `between` runs between batches. */
  async function findDeaths(to: 'failed' | 'stopped', between?: () => Promise<void>): Promise<void> {
    // A box with a lease is being changed, and is left to that job. At start-up no job is running yet.
    const boxes = (await up()).filter((box) => to === 'stopped' || box.lease_until === null);
    for (const batch of inBatches(boxes)) {
      await Promise.all(batch.map((box) => inBackground(context, 'checking a box', lifecycle.checkLost(box, to))));
      if (batch.length === BATCH) await between?.();
    }
  }

  /** Destroys the instances that belong to neither a box nor the pool. */
  async function destroyOrphans(): Promise<void> {
    // The order of these reads avoids a race: an instance is recorded before it exists, and moves from the pool to a box.
    const found = await driver.runtime.list();
    const pooled = await db.selectFrom('pool').select('instance_id').execute();
    const owned = await db
      .selectFrom('boxes')
      .select(['instance_id', 'task'])
      .where('instance_id', 'is not', null)
      .execute();
    const known = new Set([...pooled.map(({ instance_id }) => instance_id), ...owned.flatMap(instancesOf)]);
    for (const instance of found) {
      if (!known.has(instance)) await inBackground(context, 'destroying an orphan', driver.runtime.destroy(instance));
    }
  }

  async function pruneBundles(): Promise<void> {
    const pinned = await db.selectFrom('environments').select('bundle').execute();
    await bundles.prune([...(await readUp()), ...pinned].flatMap(({ bundle }) => bundle ?? []));
  }

  /** Deleted boxes are cleared. Starts fail, since the signal has aborted, and that ends their processes. */
  async function finishOwnChanges(): Promise<void> {
    const changing = await db
      .selectFrom('boxes')
      .select('id')
      .where('lease_until', 'is not', null)
      .where('lease_owner', '=', serverId)
      .where((box) => box.or([box('deleted_at', 'is not', null), box('state', '=', 'starting')]))
      .execute();
    await Promise.allSettled(changing.map(resume));
  }

  /** Guests can no longer be asked for their commands' output, so the box stops as if the host had gone down. */
  async function stopAbruptly(box: BoxRow, key_id: string): Promise<void> {
    await transition(context, box, { to: 'stopped', cause: 'lost', by: [{ org_id: box.org_id, key_id }, 'box.stop'] });
    await converge(box.id);
  }

  return {
    up,
    findDeaths,
    destroyOrphans,
    enforceDeadlines: deadlines.enforce,
    /** One pass over the changes that a server began and did not finish. */
    resumeChanges: () => jobs.resumeLapsed(resume),

    /** Call it before serving. `alone` means that no other server has been looking after the boxes. */
    async recover(alone: boolean): Promise<void> {
      await db.deleteFrom('pool').where('server_id', '=', serverId).execute();
      if (!alone) return;
      await deadlines.extendExpiry();
      await findDeaths('stopped');
    },

    /** Starts the loops below. They end when the server stops. */
    run(): void {
      pool.run();
      jobs.watch(resume);
      inBackground(context, 'destroying orphans', destroyOrphans().then(driver.host.prune).then(pruneBundles));
      notifier.loop('enforcing deadlines', [BOXES_TOPIC], deadlines.enforce, { canWait: true });
      // Holds have their own timer, so that a slow pass cannot make this server's boxes look idle to the others.
      repeat(context, 'renewing holds', EVERY_MS.holds, () => activity.renew());
      repeat(context, 'checking boxes', EVERY_MS.deaths, () =>
        findDeaths('failed', () => pause(BATCH_PAUSE_MS, signal)),
      );
      repeat(context, 'destroying orphans', EVERY_MS.orphans, destroyOrphans);
    },

    /** For `server stop --all`. `finish` then stops the boxes that have started since. */
    async stopAll(key_id: string): Promise<void> {
      const boxes = await listBoxes(db, { states: ['starting', 'running', 'paused'] });
      const stop = ({ id, org_id }: BoxRow) =>
        lifecycle.apply('stop', { org_id, key_id }, id).catch(ignore('not_found'));
      await Promise.all(boxes.map(stop));
      stoppedBy = key_id;
    },

    /** Call it once the server's signal has aborted. It ends what this server began, so that only boxes are left. */
    async finish(): Promise<void> {
      await Promise.all([pool.empty(), finishOwnChanges()]);
      const key_id = stoppedBy;
      if (key_id) await Promise.allSettled((await readUp()).map((box) => stopAbruptly(box, key_id)));
      await destroyOrphans();
    },
  };
}
