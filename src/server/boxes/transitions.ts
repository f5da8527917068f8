import type { BoxState } from '../../contract/states.js';
import type { BoxCause } from '../events/bus.js';
import type { BoxRow, Database } from '../store/schema.js';
import type { Actor } from '../support/calls.js';
import type { BoxContext } from './context.js';
import { notRunning, readBox, type StoredSettings, settingsOf } from './rows.js';

/** Longer than any one step of a driver. */
const LEASE_MS = 120_000;

export type Deed = [actor: Actor, action: string, details?: object];

export interface Transition {
  to: BoxState | 'deleted';
  cause?: BoxCause;
  error?: string;
  /** The change is a fact already, and leaves the driver nothing to do. */
  done?: { host_secret: string };
  /** Recorded in the audit trail, when given. */
  by?: Deed;
}

export function leaseOf({ serverId, clock }: BoxContext): Pick<BoxRow, 'lease_owner' | 'lease_until'> {
  return { lease_owner: serverId, lease_until: clock.now() + LEASE_MS };
}

export const NO_LEASE = { lease_owner: null, lease_until: null };

/**
 * Writes down what a box should become, provided that it is still as `box` shows it. Returns the new row, or
 * nothing if another change came first. The lease that it takes stays until the driver has made it so.
 */
export async function transition(context: BoxContext, box: BoxRow, change: Transition): Promise<BoxRow | undefined> {
  const { db, bus, audit, clock } = context;
  const { to, cause = 'asked', error = null, done, by } = change;
  if (box.state === 'running' && (to === 'paused' || to === 'stopped') && cause !== 'lost')
    await context.hooks.beforeSleep?.(box);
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
    if (by) await audit(trx, by[0], by[1], box.id, cause === 'asked' ? by[2] : { cause });
    await bus.announce(trx, 'box.changed', { box: changed, cause });
    return changed;
  });
}

/** Changes a box's settings. The lease that it takes stays until a live guest has the new claim. */
export async function amend(
  context: BoxContext,
  id: string,
  by: Deed | undefined,
  change: (settings: StoredSettings) => StoredSettings,
): Promise<void> {
  const { db, audit } = context;
  const box = await readBox(db, id);
  if (box.deleted_at !== null) throw notRunning(box);
  const columns = { settings: JSON.stringify(change(settingsOf(box))), ...leaseOf(context), version: box.version + 1 };
  const changed = await db.transaction().execute(async (trx) => {
    const row = trx.updateTable('boxes').set(columns).where('id', '=', id).where('version', '=', box.version);
    const won = await row.returning('id').executeTakeFirst();
    if (won && by) await audit(trx, by[0], by[1], id, by[2]);
    return won;
  });
  if (!changed) await amend(context, id, by, change);
}
