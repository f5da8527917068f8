import { formatDuration } from '../../../api/units.js';
import { type Actor, theServer } from '../../platform/calls.js';
import { msOf } from '../../platform/core.js';
import { BATCH } from '../../platform/database/paging.js';
import type { SessionRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { SERVERS_TOPIC } from '../../platform/jobs.js';
import { inBackground, singleflight, withRetries } from '../../platform/util/async.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { readBox } from '../../sandbox/boxes/rows.js';
import type { Execs } from '../../sandbox/execs/index.js';
import { runningExecs } from '../../sandbox/execs/rows.js';
import { recordStep, type Step } from './events.js';
import { liveSessions, readSession } from './rows.js';

/** How long after the grace time a guest may take to report its commands dead. Then the session ends regardless. */
const OVERTIME_MS = 5000;
const ACTIONS = { completed: 'session.stop', cancelled: 'session.cancel', failed: 'session.fail' };

/** Notified when a session is made with a `--max-duration`. */
export const EXPIRIES_TOPIC = 'session-expiries';

type End = Step & { state: keyof typeof ACTIONS };

export function createEnding(platform: Platform, boxes: Boxes, execs: Execs) {
  const { db, clock, audit, log, notifier } = platform;
  const once = singleflight<SessionRow>();

  async function endCommands(actor: Actor, { id, box_id, keep, end_by }: SessionRow): Promise<void> {
    const all = runningExecs(db).where('box_id', '=', box_id);
    const running = await (keep ? all.where('session_id', '=', id) : all).execute();
    if (running.length === 0) return;
    const graceMs = Math.max(0, (end_by ?? 0) - clock.now());
    const signal = AbortSignal.timeout(Math.min(graceMs + OVERTIME_MS, 2 ** 31 - 1));
    const box = await boxes.awake(actor, box_id);
    await Promise.all(running.map((exec) => execs.kill(exec, box, graceMs / 1000, signal)));
  }

  /** Carries out the end that a session's row records. */
  function finish(actor: Actor, session: SessionRow): Promise<SessionRow> {
    const { id, box_id, keep } = session;
    async function attempt(): Promise<SessionRow> {
      await endCommands(actor, session).catch((err) => log.warn({ err, session: id }, 'commands did not end in time'));
      // Deleting the box ends its session in the same transaction.
      if (!keep) await boxes.remove(actor, await readBox(db, box_id));
      return db.transaction().execute(async (trx) => {
        const now = await readSession(trx, id);
        if (now.ending) await recordStep(platform, trx, now, { state: now.ending, reason: now.reason });
        return readSession(trx, id);
      });
    }
    return once(`${id} ${session.end_by}`, () => withRetries(platform.signal, attempt));
  }

  /** Returns once the session has ended. A later call can only bring the end forward. */
  async function end(actor: Actor, { id }: SessionRow, { state, reason }: End, grace: number): Promise<SessionRow> {
    const end_by = clock.now() + msOf(grace);
    const session = await db.transaction().execute(async (trx) => {
      const marked = await trx
        .updateTable('sessions')
        .set({ ending: state, end_by, reason })
        .where('id', '=', id)
        .where('ended_at', 'is', null)
        .where((row) => row.or([row('end_by', 'is', null), row('end_by', '>', end_by)]))
        .returningAll()
        .executeTakeFirst();
      if (marked) await audit(trx, actor, ACTIONS[state], id);
      return marked ?? readSession(trx, id);
    });
    return session.ended_at === null ? finish(actor, session) : session;
  }

  function expire(session: SessionRow): Promise<SessionRow> {
    const budget = formatDuration(((session.expires_at ?? 0) - session.created_at) / 1000);
    const reason = `It used its budget of ${budget} (--max-duration).`;
    return end(theServer(session), session, { state: 'failed', reason }, 0);
  }

  /**
   * Ends the sessions whose time is up, and finishes the ends that a dead server began. Returns the time of the first
   * expiry. That is in the past until its end is recorded, so a failure is retried.
   */
  async function sweep(): Promise<number | null | undefined> {
    for (const session of await liveSessions(db).where('end_by', '>', 0).execute())
      inBackground(platform, 'ending a session', finish(theServer(session), session));
    const expiring = liveSessions(db).where('expires_at', 'is not', null).where('end_by', 'is', null);
    const soonest = await expiring.orderBy('expires_at').limit(BATCH).execute();
    for (const session of soonest.filter(({ expires_at }) => (expires_at ?? 0) <= clock.now()))
      inBackground(platform, 'ending a session', expire(session));
    return soonest[0]?.expires_at;
  }

  return { end, finish, sweep, run: () => notifier.loop('ending sessions', [EXPIRIES_TOPIC, SERVERS_TOPIC], sweep) };
}
