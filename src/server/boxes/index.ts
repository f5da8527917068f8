import type { Box } from '../../contract/boxes.js';
import { ignore } from '../../contract/errors.js';
import { WORKSPACE } from '../../contract/guest-paths.js';
import type { Driver } from '../drivers/driver.js';
import type { Base } from '../events/index.js';
import type { BoxRow } from '../store/schema.js';
import type { Actor } from '../support/calls.js';
import { type Activity, createActivity } from './activity.js';
import { createBoot } from './boot.js';
import { type Converge, createConverge } from './converge.js';
import { type Create, createCreate } from './create.js';
import { createLifecycle, type Lifecycle } from './lifecycle.js';
import { createPool, type Pool } from './pool.js';
import { createReconciler, type Reconciler } from './reconciler.js';
import { createRoomCheck, type RequireRoom } from './room.js';
import { findBox, liveBoxes, notRunning, presentBox } from './rows.js';
import type { Target } from './target.js';

export interface Boxes extends Lifecycle, Activity {
  create: Create;
  /** Returns the box once no change to it is under way. */
  settled: Converge;
  /** Returns the box once it runs. A failed one is woken only on purpose, so that its failure is noticed. */
  awake(actor: Actor, id: string): Promise<BoxRow>;
  target(actor: Actor, ref: string): Promise<Target>;
  present(box: BoxRow): Box;
  stopAll(key_id: string): Promise<void>;
  requireRoom: RequireRoom;
  pool: Pool;
  reconciler: Reconciler;
}

export function createBoxes(base: Base, driver: Driver): Boxes {
  const { db } = base;
  const context = { ...base, driver, requireRoom: createRoomCheck(driver, base.settings) };
  const pool = createPool(context);
  const converge = createConverge(context, createBoot(context, pool));
  const lifecycle = createLifecycle(context, converge);
  const activity = createActivity(context);

  async function awake(actor: Actor, id: string): Promise<BoxRow> {
    const running = await activity.touch(db, id);
    if (running?.lease_until === null) return running;
    const box = await converge(id);
    if (box.state === 'failed') throw notRunning(box);
    return lifecycle.apply('wake', actor, id);
  }

  return {
    ...lifecycle,
    ...activity,
    create: createCreate(context, converge, lifecycle),
    settled: converge,
    awake,
    async target(actor, ref) {
      const { id } = await findBox(db, actor.org_id, ref);
      return { box_id: id, session_id: null, cwd: WORKSPACE, awake: () => awake(actor, id) };
    },
    present: (box) => presentBox(box, driver.enforced),
    async stopAll(key_id) {
      const up = await liveBoxes(db).where('state', 'in', ['starting', 'running', 'paused']).execute();
      const stop = ({ id, org_id }: BoxRow) =>
        lifecycle.apply('stop', { org_id, key_id }, id).catch(ignore('not_found'));
      await Promise.all(up.map(stop));
    },
    requireRoom: context.requireRoom,
    pool,
    reconciler: createReconciler(context, { pool, converge, lifecycle, activity }),
  };
}
