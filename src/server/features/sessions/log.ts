import type { SessionEvent } from '../../../api/sessions.js';
import { timeOf } from '../../platform/core.js';
import type { Database, SessionRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { readSession } from './rows.js';

const BATCH = 500;

const eventsTopic = (id: string): string => `session:${id}`;

/**
 * Changes a live session, and logs the event with it. Numbering on the session's own row leaves no gap, and makes
 * events commit in order. Returns nothing if the session has ended, so its last event is always its end.
 */
export async function logEvent(
  { clock, notifier }: Pick<Platform, 'clock' | 'notifier'>,
  trx: Database,
  id: string,
  event: { type: string; [detail: string]: unknown },
  changes: Partial<SessionRow> = {},
): Promise<SessionRow | undefined> {
  const session = await trx
    .updateTable('sessions')
    .set((row) => ({ ...changes, last_seq: row('last_seq', '+', 1) }))
    .where('id', '=', id)
    .where('ended_at', 'is', null)
    .returningAll()
    .executeTakeFirst();
  if (!session) return undefined;
  const { type, ...details } = event;
  await trx
    .insertInto('session_events')
    .values({ session_id: id, seq: session.last_seq, type, time: clock.now(), details: JSON.stringify(details) })
    .execute();
  await notifier.notify(trx, eventsTopic(id));
  return session;
}

export async function* readEvents(
  { db, clock, notifier }: Pick<Platform, 'db' | 'clock' | 'notifier'>,
  id: string,
  { after, follow }: { after: number; follow: boolean },
  signal: AbortSignal,
): AsyncGenerator<SessionEvent> {
  let seen = after;
  /** Stands in for the events that `--keep-events` has removed. */
  function dropped(seq: number, time: number): SessionEvent {
    const count = seq - seen;
    seen = seq;
    return { seq, type: 'events.dropped', time: timeOf(time), count };
  }

  using changes = notifier.subscribe([eventsTopic(id)], signal);
  for (;;) {
    const { last_seq, ended_at } = await readSession(db, id);
    while (seen < last_seq) {
      const events = db.selectFrom('session_events').selectAll().where('session_id', '=', id).where('seq', '>', seen);
      const batch = await events.orderBy('seq').limit(BATCH).execute();
      if (batch.length === 0) yield dropped(last_seq, clock.now());
      for (const { seq, type, time, details } of batch) {
        if (seq > seen + 1) yield dropped(seq - 1, time);
        yield { seq, type, time: timeOf(time), ...JSON.parse(details) };
        seen = seq;
      }
    }
    if (!follow || ended_at !== null) return;
    await changes.wait();
  }
}
