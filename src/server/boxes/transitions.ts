import type { BoxState } from '../../contract/states.js';
import type { BoxCause } from '../events/bus.js';
import type { BoxRow, Database } from '../store/schema.js';
import type { Actor } from '../support/calls.js';
import type { BoxContext } from './context.js';
import { settingsOf } from './rows.js';

/** Longer than any one step of a driver. */
const LEASE_MS = 120_000;

export interface Transition {
  to: BoxState | 'deleted';
  cause?: BoxCause;
  error?: string;
  /** The change is a fact already, and leaves the driver nothing to do. */
  done?: { host_secret: string };
  /** Recorded in the audit trail, when given. */
  by?: [actor: Actor, action: string];
}

export function leaseOf({ serverId, clock }: BoxContext): Pick<BoxRow, 'lease_owner' | 'lease_until'> {
  return { lease_owner: serverId, lease_until: clock.now() + LEASE_MS };
}

export const NO_LEASE = { lease_owner: null, lease_until: null };

/**
 * Writes down what a box should become, provided that it is still as `box` shows it. Returns the new row, or
 * nothing if another change came first. The lease that it takes stays until the driver has made it so.
 */
export function transition(context: BoxContext, box: BoxRow, change: Transition): Promise<BoxRow | undefined> {
  const { db, bus, audit, clock } = context;
  const { to, cause = 'asked', error = null, done, by } = change;
  const now = clock.now();
  const columns: Partial<BoxRow> =
    to === 'deleted'
      ? {
          deleted_at: now,
          expires_at: null,
          host_secret: null,
          settings: JSON.stringify({ ...settingsOf(box), env: {} }),
        }
      : { state: to, error };
  if (to === 'running')
    Object.assign(columns, { active_at: now, idle_at: box.idle_timeout_ms && now + box.idle_timeout_ms });

  return db.transaction().execute(async (trx: Database) => {
    const changed = await trx
      .updateTable('boxes')
      .set({ ...columns, ...(done ? { ...done, ...NO_LEASE } : leaseOf(context)), version: box.version + 1 })
      .where('id', '=', box.id)
      .where('version', '=', box.version)
      // Activity moves a deadline without changing the version.
      .$if(cause === 'idle', (query) => query.where('idle_at', '<=', now))
      .$if(cause === 'abandoned', (query) => query.where('expires_at', '<=', now))
      .returningAll()
      .executeTakeFirst();
    if (!changed) return undefined;
    if (by) await audit(trx, ...by, box.id, cause === 'asked' ? {} : { cause });
    await bus.announce(trx, 'box.changed', { box: changed, cause });
    return changed;
  });
}
