import { sql } from 'kysely';
import type { Core } from '../../platform/core.js';
import { inBatches } from '../../platform/database/batches.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import { RefCounter } from '../../platform/util/ref-counter.js';
import { createTethers } from './tethers.js';

/** How long a hold outlasts its last renewal, and so a server that died with it. */
const HOLD_MS = 2000;
/** A hold is written down a hundred times in an idle timeout, and at least this often. */
const HOLD_WRITE_MS = 5000;

/** The deadlines after which a box pauses or, if it is a throwaway, goes. They live in the database. */
export interface Activity {
  /** Starts the idle timeout again. Returns the box, if it runs. */
  touch(db: Database, id: string): Promise<BoxRow | undefined>;
  /** Keeps a running box from pausing. The timeout starts again at the next `touch`, or the last renewal. */
  hold(id: string): Disposable;
  holdUntil(id: string, signal: AbortSignal): void;
  /** Keeps a throwaway box from being deleted. */
  tether(id: string): Promise<Disposable>;
  renew(): Promise<void>;
}

export function createActivity(core: Core): Activity {
  const { db, clock } = core;
  const [held, tethers] = [new RefCounter(), createTethers(core)];

  function running(on: Database, idleFor: 'timeout' | 'hold') {
    const now = clock.now();
    const least = idleFor === 'hold' ? HOLD_MS : 0;
    const idle_at = sql<number>`${now} + case when idle_timeout_ms < ${least} then ${least} else idle_timeout_ms end`;
    return on
      .updateTable('boxes')
      .set({ active_at: now, idle_at })
      .where('state', '=', 'running')
      .where('deleted_at', 'is', null);
  }

  return {
    touch: (on, id) => running(on, 'timeout').where('id', '=', id).returningAll().executeTakeFirst(),
    hold: (id) => held.add(id),
    holdUntil(id, signal) {
      signal.throwIfAborted();
      signal.addEventListener('abort', held.add(id)[Symbol.dispose], { once: true });
    },
    tether: tethers.add,
    async renew() {
      const age = sql`${clock.now()} - active_at`;
      const isDue = sql<boolean>`(${age} >= ${HOLD_WRITE_MS} or ${age} >= idle_timeout_ms / 100)`;
      for (const ids of inBatches(held.ids)) await running(db, 'hold').where('id', 'in', ids).where(isDue).execute();
      await tethers.renew();
    },
  };
}
