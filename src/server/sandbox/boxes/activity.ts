import { sql } from 'kysely';
import { RECONNECT_MS } from '../../../api/limits.js';
import { inBatches } from '../../platform/database/paging.js';
import { prepare } from '../../platform/database/prepared.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { createSemaphore } from '../../platform/util/async.js';
import { RefCounter } from '../../platform/util/ref-counter.js';
import { BOXES_TOPIC } from './rows.js';

/** A hold keeps a box awake for at least this long after it was written, however short the idle timeout is. */
const HOLD_MS = 2000;
/** Holds are written this many times in the shortest idle timeout of their boxes. */
const WRITES_PER_TIMEOUT = 100;
/** Holds and keepalives are written at least this often. */
const WRITE_MS = 15_000;
const FRESH_MS = 100;
/** How long a throwaway box waits for a client that was seen to disconnect. */
const AFTER_LEAVING_MS = 10_000;

function restartIdle(db: Database, now: number, leastMs: number) {
  const idle_at = sql<number>`${now} + case when idle_timeout_ms < ${leastMs} then ${leastMs} else idle_timeout_ms end`;
  return db
    .updateTable('boxes')
    .set({ active_at: now, idle_at })
    .where('state', '=', 'running')
    .where('deleted_at', 'is', null);
}

const touchBox = prepare((db, { id, now }: { id: string; now: number }) =>
  restartIdle(db, now, 0).where('id', '=', id).returningAll(),
);

/** Whether a touch of this row would move its deadline too little to be worth a write. */
export function isFreshlyTouched({ active_at, idle_timeout_ms }: BoxRow, now: number): boolean {
  return now - active_at < Math.min(FRESH_MS, (idle_timeout_ms ?? Infinity) / WRITES_PER_TIMEOUT);
}

export type Activity = ReturnType<typeof createActivity>;

/** The deadlines after which a box pauses or, if it is a throwaway, is deleted. They live in the database. */
export function createActivity(platform: Pick<Platform, 'db' | 'clock' | 'notifier' | 'signal'>) {
  const { db, clock, notifier, signal } = platform;
  const held = new RefCounter();
  const keptAlive = new RefCounter();
  /** The throwaway boxes whose clients have disconnected since the last renewal. */
  const left = new Set<string>();
  const inTurn = createSemaphore(1);
  let written = { ids: new Set<string>(), dueAt: 0 };

  /** Restarts the idle timeout. Returns the box, if it is running. */
  async function touch(on: Database, id: string): Promise<BoxRow | undefined> {
    const box = await touchBox.first(on, { id, now: clock.now() });
    // Only a timeout that is shorter than a hold can bring the deadline forward.
    if ((box?.idle_timeout_ms ?? Infinity) < HOLD_MS) await notifier.notify(on, BOXES_TOPIC);
    return box;
  }

  /** The row grants a client all the time for which it tries to reconnect, so the box outlasts this server's death. */
  async function expireIn(ms: number, boxes: string[]): Promise<void> {
    for (const ids of inBatches(boxes)) {
      const throwaways = db.updateTable('boxes').where('id', 'in', ids).where('expires_at', 'is not', null);
      await throwaways.set({ expires_at: clock.now() + ms }).execute();
    }
  }

  async function renew(all: boolean): Promise<void> {
    const gone = [...left].filter((id) => !keptAlive.has(id));
    left.clear();
    await expireIn(AFTER_LEAVING_MS, gone);
    if (gone.length > 0) await notifier.notify(db, BOXES_TOPIC);

    const ids = held.ids;
    if (!all && clock.now() < written.dueAt && ids.every((id) => written.ids.has(id))) return;
    let ms = WRITE_MS;
    for (const batch of inBatches(ids)) {
      const rows = await restartIdle(db, clock.now(), HOLD_MS)
        .where('id', 'in', batch)
        .returning('idle_timeout_ms')
        .execute();
      for (const { idle_timeout_ms } of rows) ms = Math.min(ms, (idle_timeout_ms ?? Infinity) / WRITES_PER_TIMEOUT);
    }
    await expireIn(RECONNECT_MS + WRITE_MS, keptAlive.ids);
    written = { ids: new Set(ids), dueAt: clock.now() + ms };
  }

  return {
    touch,
    /** Replaces the idle timeout, and restarts it. Null means that the box never pauses. */
    async setIdleTimeout(id: string, idle_timeout_ms: number | null): Promise<void> {
      await db.updateTable('boxes').set({ idle_timeout_ms }).where('id', '=', id).execute();
      await touch(db, id);
      written.dueAt = 0;
      await notifier.notify(db, BOXES_TOPIC);
    },
    /** Keeps a running box from pausing. Afterwards the timeout counts from the next `touch`, or from the last renewal. */
    hold: (id: string): Disposable => held.add(id),
    holdUntil(id: string, until: AbortSignal): void {
      until.throwIfAborted();
      until.addEventListener('abort', held.add(id)[Symbol.dispose], { once: true });
    },
    /** Keeps a throwaway box from being deleted while its client is connected. */
    async keepAlive(id: string): Promise<Disposable> {
      await expireIn(RECONNECT_MS + WRITE_MS, [id]);
      const kept = keptAlive.add(id);
      return {
        [Symbol.dispose]() {
          kept[Symbol.dispose]();
          // A client that a stopping server cut off has not left.
          if (!signal.aborted) left.add(id);
        },
      };
    },
    /** Writes the holds and keepalives that are due, or with `all`, every one. While there are none, it makes no query. */
    renew: ({ all } = { all: false }) => inTurn(() => renew(all)),
  };
}
