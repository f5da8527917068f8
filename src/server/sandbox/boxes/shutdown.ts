import { ignore } from '../../../api/errors.js';
import type { BoxRow } from '../../platform/database/schema.js';
import type { BoxContext } from './context.js';
import type { Converge } from './converge.js';
import type { Lifecycle } from './lifecycle.js';
import type { Pool } from './pool.js';
import type { Reconciler } from './reconciler.js';
import { liveBoxes } from './rows.js';
import { transition } from './transitions.js';

interface Parts {
  pool: Pool;
  converge: Converge;
  lifecycle: Lifecycle;
  reconciler: Reconciler;
}

export interface Shutdown {
  /** For a server that is about to stop. `finish` then stops those that have come up since. */
  stopAll(key_id: string): Promise<void>;
  /** Call once the server's signal has aborted. Ends what this server has begun, so that it leaves only boxes behind. */
  finish(): Promise<void>;
}

export function createShutdown(context: BoxContext, { pool, converge, lifecycle, reconciler }: Parts): Shutdown {
  const { db, serverId } = context;
  let stoppedBy: string | undefined;

  /** A deleted box is cleared. A start fails, now that the signal has aborted, and ends its processes. */
  async function settleOwnChanges(): Promise<void> {
    const changing = await db
      .selectFrom('boxes')
      .select('id')
      .where('lease_until', 'is not', null)
      .where('lease_owner', '=', serverId)
      .where((box) => box.or([box('deleted_at', 'is not', null), box('state', '=', 'starting')]))
      .execute();
    await Promise.allSettled(changing.map(({ id }) => converge(id)));
  }

  /** No guest can be asked for its last words any more, so these stop as if the host had gone down. */
  async function stopLatecomers(key_id: string): Promise<void> {
    async function stop(box: BoxRow): Promise<void> {
      await transition(context, box, {
        to: 'stopped',
        cause: 'lost',
        by: [{ org_id: box.org_id, key_id }, 'box.stop'],
      });
      await converge(box.id);
    }
    const up = await liveBoxes(db).where('state', 'in', ['running', 'paused']).execute();
    await Promise.allSettled(up.map(stop));
  }

  return {
    async stopAll(key_id) {
      const up = await liveBoxes(db).where('state', 'in', ['starting', 'running', 'paused']).execute();
      const stop = ({ id, org_id }: BoxRow) =>
        lifecycle.apply('stop', { org_id, key_id }, id).catch(ignore('not_found'));
      await Promise.all(up.map(stop));
      stoppedBy = key_id;
    },
    async finish() {
      await Promise.all([pool.empty(), settleOwnChanges()]);
      if (stoppedBy) await stopLatecomers(stoppedBy);
      await reconciler.destroyOrphans();
    },
  };
}
