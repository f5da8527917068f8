import { RECONNECT_MS } from '../../../api/limits.js';
import type { BoxState } from '../../../api/states.js';
import { type Actor, theServer } from '../../platform/calls.js';
import { prepare } from '../../platform/database/prepared.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import type { BoxCause } from '../../platform/events.js';
import { unlessTaken } from '../../platform/leases.js';
import { withRetries } from '../../platform/util/async.js';
import type { BoxContext } from './context.js';
import { indexLayers } from './layers.js';
import { BOXES_TOPIC, boxTopic, notRunning, readBox, type StoredSettings, settingsOf } from './rows.js';

export type AuditRecord = readonly [actor: Actor, action: string, details?: object];

interface Transition {
  /** Left out, the box stays in its state. */
  to?: BoxState | 'deleted';
  cause?: BoxCause;
  columns?: Partial<BoxRow>;
  /** Recorded in the audit trail, when given. */
  by?: AuditRecord;
  /** For the outcome of work under the box's lease: it is refused if another server has taken the lease since. */
  fenced?: boolean;
  inTransaction?(trx: Database): Promise<void>;
}

export const NO_DEADLINE = { deadline_at: null, deadline_action: null };

function columnsFor(box: BoxRow, to: BoxState | 'deleted', now: number): Partial<BoxRow> {
  const settings = settingsOf(box);
  const after = (ms: number | null) => ms && now + ms;
  switch (to) {
    case 'deleted':
      return {
        deleted_at: now,
        idle_at: null,
        expires_at: null,
        delete_at: null,
        ...NO_DEADLINE,
        host_secret: null,
        settings: JSON.stringify({ ...settings, env: {}, headers: [] }),
      };
    case 'running':
      return {
        state: to,
        error: null,
        active_at: now,
        idle_at: after(box.idle_timeout_ms),
        // A client can keep a throwaway box alive only once it runs, so the expiry counts from now.
        ...(box.state === 'starting' && box.expires_at !== null && { expires_at: after(RECONNECT_MS) }),
      };
    default:
      return { state: to, error: null, idle_at: to === 'paused' ? after(settings.stopAfterMs) : null };
  }
}

/** The columns to set, and the conditions. One that is undefined does not apply. */
interface Swap extends Partial<BoxRow> {
  id: string;
  version: number;
  now: number;
  /** The lease to take. */
  server: BoxRow['lease_owner'];
  until: BoxRow['lease_until'];
  /** The server that must hold the lease already. */
  fence: BoxRow['lease_owner'] | undefined;
  // Activity moves a box's times without changing its version, so the one that caused the change is checked again.
  idleBy: number | undefined;
  expiredBy: number | undefined;
  dueBy: number | undefined;
}

const swapBox = prepare((db, swap: Swap) => {
  const { id, version, now, server, until, fence, idleBy, expiredBy, dueBy, ...columns } = swap;
  const lease = unlessTaken({ lease_owner: server, lease_until: until }, now);
  let query = db
    .updateTable('boxes')
    .set((row) => ({ ...lease, ...columns, version: row('version', '+', 1) }))
    .where((row) => row.and({ id, version, lease_owner: fence }));
  if (idleBy !== undefined) query = query.where('idle_at', '<=', idleBy);
  if (expiredBy !== undefined) query = query.where('expires_at', '<=', expiredBy);
  if (dueBy !== undefined) query = query.where('deadline_at', '<=', dueBy);
  return query.returningAll();
});

/**
 * Records a change to a box, as a compare-and-swap on its version. Returns the new row, or nothing if another change
 * won the race. It takes the box's lease, which `converge` releases once the driver has carried the change out.
 */
export async function transition(context: BoxContext, box: BoxRow, change: Transition): Promise<BoxRow | undefined> {
  const { db, bus, audit, clock, events, jobs, notifier, signal } = context;
  const { to, cause = 'asked', columns, by, fenced = false, inTransaction } = change;
  const goesToSleep = box.state === 'running' && (to === 'paused' || to === 'stopped') && cause !== 'lost';
  if (goesToSleep) await withRetries(signal, () => events.sleeping.emit(box));
  // Going to sleep drops the deadline, but not a stop for a promote, after which the box runs again.
  const deadline = goesToSleep && !columns?.task && NO_DEADLINE;
  const now = clock.now();

  async function write(trx: Database): Promise<BoxRow | undefined> {
    const { lease_owner: server, lease_until: until } = jobs('boxes').fresh();
    const changed = await swapBox.first(trx, {
      ...(to && columnsFor(box, to, now)),
      ...deadline,
      ...columns,
      id: box.id,
      version: box.version,
      server,
      until,
      now,
      fence: fenced ? server : undefined,
      idleBy: cause === 'idle' ? now : undefined,
      expiredBy: cause === 'abandoned' ? now : undefined,
      dueBy: cause === 'deadline' ? now : undefined,
    });
    if (!changed) return undefined;
    if (columns?.settings !== undefined || columns?.task !== undefined) await indexLayers(trx, changed);
    await notifier.notify(trx, BOXES_TOPIC, boxTopic(box.id));
    await inTransaction?.(trx);
    if (by) await audit(trx, by[0], by[1], box.id, cause === 'asked' ? by[2] : { cause });
    if (to) await bus.announce(trx, 'box.changed', { box: changed, cause });
    return changed;
  }
  // The condition on the version makes it safe to repeat a write whose outcome is unknown.
  return withRetries(signal, () => db.transaction().execute(write));
}

/** Changes a box's settings. The lease that it takes stays until a live guest has the new claim. */
export async function amend(
  context: BoxContext,
  id: string,
  by: AuditRecord | undefined,
  change: (settings: StoredSettings) => StoredSettings,
): Promise<void> {
  for (;;) {
    const box = await withRetries(context.signal, () => readBox(context.db, id));
    if (box.deleted_at !== null) throw notRunning(box);
    if (await transition(context, box, { columns: { settings: JSON.stringify(change(settingsOf(box))) }, by })) return;
  }
}

/** Records that a box's processes are gone. One that the driver ended on purpose is stopped, and any other has failed. */
export async function recordDeath(context: BoxContext, box: BoxRow, { fenced = false } = {}): Promise<void> {
  const instance = box.instance_id ?? '';
  const eviction = context.driver.runtime.evictionOf?.(instance);
  const error = eviction ?? (await context.driver.runtime.causeOfDeath(instance));
  const to = eviction ? 'stopped' : 'failed';
  const by = [theServer(box), eviction ? 'box.stop' : 'box.fail'] as const;
  if (await transition(context, box, { to, cause: 'lost', columns: { error }, by, fenced }))
    context.log.warn({ box: box.id, cause: error }, `a box ${to}`);
}
