import { EventEmitter } from 'node:events';
import { theServer } from '../../../platform/calls.js';
import type { RunRow } from '../../../platform/database/skill-tables.js';
import { createSemaphore, inBackground, repeat } from '../../../platform/util/async.js';
import { findLiveBox } from '../../../sandbox/boxes/rows.js';
import type { SkillContext } from '../context.js';
import { CANCELLED, storeOutcome } from './ending.js';
import { nextRuns } from './fairness.js';
import type { Perform } from './perform.js';
import { findRun } from './rows.js';

/** What another server has done shows only in the database. */
const TICK_MS = 250;

export interface RunQueue {
  run(): void;
  /** Starts what there is room for. */
  nudge(): void;
  /** Does not wait for the end. */
  cancel(run: RunRow): Promise<void>;
  /** Calls `look` after each change to the run or pipeline, until it is satisfied or the time is up. */
  until<Value>(
    id: string,
    look: () => Promise<Value>,
    isDone: (value: Value) => boolean,
    ms: number,
    signal: AbortSignal,
  ): Promise<Value>;
}

export function createRunQueue(context: SkillContext, perform: Perform): RunQueue {
  const { db, boxes, clock, settings, signal } = context;
  const working = new Map<string, AbortController>();
  const changes = new EventEmitter().setMaxListeners(0);
  const inTurn = createSemaphore(1);
  const leases = context.leases.on('runs');
  const announce = ({ id, pipeline_id }: RunRow) => [id, pipeline_id].map((name) => name && changes.emit(name));
  async function work(run: RunRow, cancel: AbortController): Promise<void> {
    using lease = leases.keep(run.id);
    lease.signal.addEventListener('abort', () => cancel.abort());
    if (run.ended_at === null) {
      const outcome = await perform(run, cancel.signal, lease.signal).catch((error) => {
        if (!lease.signal.aborted) throw error;
      });
      if (outcome) await storeOutcome(context, run, outcome);
      // Another server has taken it over, and needs its box.
      if ((await findRun(db, run.org_id, run.id)).ended_at === null) return;
    }
    nudge();
    const box = run.box_id && (await findLiveBox(db, run.box_id));
    if (box) await boxes.remove(theServer(box), box);
    await leases.release(run.id);
    announce(run);
  }

  /** If the work throws, the lease runs out, and the run is taken up again from where it was. */
  function take(run: RunRow): void {
    if (working.has(run.id) || signal.aborted) return;
    const cancel = new AbortController();
    if (run.cancelled) cancel.abort();
    working.set(run.id, cancel);
    inBackground(context, 'a run', work(run, cancel)).then(() => working.delete(run.id));
  }

  async function admit(): Promise<void> {
    if (!(await db.selectFrom('runs').select('id').where('state', '=', 'queued').limit(1).executeTakeFirst())) return;
    const admitted = await db.transaction().execute(async (trx) => {
      // Writing the one row that all servers share makes them count in turn.
      await trx.updateTable('installation').set({ singleton: 1 }).execute();
      const ids = await nextRuns(trx, settings['max-runs'], clock.now());
      if (ids.length === 0) return [];
      return trx
        .updateTable('runs')
        .set({ state: 'running', started_at: clock.now(), ...leases.fresh() })
        .where('state', '=', 'queued')
        .where('id', 'in', ids)
        .returningAll()
        .execute();
    });
    admitted.forEach(take);
  }

  function nudge(): void {
    inBackground(context, 'starting runs', inTurn(admit));
  }

  async function tick(): Promise<void> {
    if (working.size > 0) {
      const ours = db
        .selectFrom('runs')
        .select('id')
        .where('id', 'in', [...working.keys()]);
      for (const { id } of await ours.where('cancelled', '=', 1).execute()) working.get(id)?.abort();
    }
    (await leases.takeLapsed()).forEach(take);
    await inTurn(admit);
  }

  return {
    run() {
      inBackground(context, 'taking over runs', tick());
      repeat(context, 'tending runs', TICK_MS, tick);
    },
    nudge,
    async cancel(run) {
      await db
        .updateTable('runs')
        .set({ cancelled: 1 })
        .where('id', '=', run.id)
        .where('ended_at', 'is', null)
        .execute();
      if (run.state === 'queued') await storeOutcome(context, run, CANCELLED);
      working.get(run.id)?.abort();
      announce(run);
    },
    async until(id, look, isDone, ms, over) {
      for (const deadline = clock.now() + ms; ; ) {
        over.throwIfAborted();
        signal.throwIfAborted();
        // Listening starts before the look, so that no change falls between them.
        let wake = () => {};
        const changed = new Promise<void>((resolve) => {
          wake = resolve;
        });
        changes.once(id, wake);
        const timer = setTimeout(wake, Math.min(TICK_MS, Math.max(0, deadline - clock.now())));
        try {
          const value = await look();
          if (isDone(value) || clock.now() >= deadline) return value;
          await changed;
        } finally {
          clearTimeout(timer);
          changes.off(id, wake);
        }
      }
    },
  };
}
