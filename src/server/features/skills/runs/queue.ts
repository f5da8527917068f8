import { theServer } from '../../../platform/calls.js';
import type { RunRow } from '../../../platform/database/skill-tables.js';
import { type Attempt, SERVERS_TOPIC } from '../../../platform/jobs.js';
import { inBackground, withRetries } from '../../../platform/util/async.js';
import { findLiveBox } from '../../../sandbox/boxes/rows.js';
import type { SkillContext } from '../context.js';
import { CANCELLED, storeOutcome } from './ending.js';
import { nextLongRunAt, nextRuns } from './fairness.js';
import type { Perform } from './perform.js';
import { findRun, QUEUE_TOPIC, runTopic, topicsOf } from './rows.js';

/** Returns the function that starts the queue. It then admits runs as places come free, and finishes those of dead servers. */
export function createRunQueue(context: SkillContext, perform: Perform): () => void {
  const { db, boxes, clock, settings, notifier } = context;
  const jobs = context.jobs('runs');

  /** Resolves once the run is cancelled, on whichever server. A read that keeps failing is repeated at the next poll. */
  function whenCancelled({ id, org_id }: RunRow, signal: AbortSignal): Promise<unknown> {
    const read = () => withRetries(signal, () => findRun(db, org_id, id)).catch(() => undefined);
    return notifier.until([runTopic(id)], read, (run) => run?.cancelled === 1, { signal });
  }

  async function work(run: RunRow, { signal: held }: Attempt): Promise<void> {
    if (run.ended_at === null) {
      const cancel = new AbortController();
      const abort = () => cancel.abort();
      const signal = AbortSignal.any([held, cancel.signal]);
      if (run.cancelled) abort();
      whenCancelled(run, signal).then(abort, () => {});
      await storeOutcome(context, run, await perform(run, signal, held).finally(abort));
      // The outcome was fenced off: another server has taken the run over, and needs its box.
      if ((await findRun(db, run.org_id, run.id)).ended_at === null) return;
    }
    const box = run.box_id && (await findLiveBox(db, run.box_id));
    if (box) await boxes.remove(theServer(box), box);
    await jobs.release(run.id);
  }

  const start = (run: RunRow) => jobs.run(run, work).finally(() => notifier.notify(db, ...topicsOf(run)));

  /** Returns when time alone may next free a place. */
  async function admit(): Promise<number | undefined> {
    if (!(await db.selectFrom('runs').select('id').where('state', '=', 'queued').limit(1).executeTakeFirst())) return;
    const now = clock.now();
    const admitted = await db.transaction().execute(async (trx) => {
      // Writing the one row that all servers share is a lock, so that two of them cannot fill the same place.
      await trx.updateTable('installation').set({ singleton: 1 }).execute();
      const ids = await nextRuns(trx, settings['max-runs'], now);
      if (ids.length === 0) return [];
      return trx
        .updateTable('runs')
        .set({ state: 'running', started_at: clock.now(), ...jobs.fresh() })
        .where('state', '=', 'queued')
        .where('id', 'in', ids)
        .returningAll()
        .execute();
    });
    for (const run of admitted) inBackground(context, 'a run', start(run));
    return nextLongRunAt(db, now);
  }

  return () => {
    jobs.watch(start);
    notifier.loop('starting runs', [QUEUE_TOPIC, SERVERS_TOPIC], admit);
  };
}

/** Does not wait for the run to end. */
export async function cancelRun(context: SkillContext, run: RunRow): Promise<void> {
  const { db, notifier } = context;
  await db.updateTable('runs').set({ cancelled: 1 }).where('id', '=', run.id).where('ended_at', 'is', null).execute();
  await notifier.notify(db, runTopic(run.id));
  if (run.state === 'queued') await storeOutcome(context, run, CANCELLED);
}
