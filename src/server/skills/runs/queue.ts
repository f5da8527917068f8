import { EventEmitter } from 'node:events';
import type { RunRow } from '../../store/skill-tables.js';
import { theServer } from '../../support/calls.js';
import { createQueue, inBackground, repeat } from '../../support/tasks.js';
import type { SkillContext } from '../context.js';
import { CANCELLED, storeOutcome } from './ending.js';
import type { Perform } from './perform.js';

const LEASE_MS = 30_000;
/** What another server has done shows only in the database. */
const TICK_MS = 500;

export interface RunQueue {
  /** Frees the runs that the last server on this data folder held. */
  recover(): Promise<void>;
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
  const { db, boxes, clock, settings, serverId, signal } = context;
  const working = new Map<string, AbortController>();
  const changes = new EventEmitter().setMaxListeners(0);
  const inTurn = createQueue(1);
  const lease = () => ({ lease_owner: serverId, lease_until: clock.now() + LEASE_MS });
  const announce = ({ id, pipeline_id }: RunRow) => [id, pipeline_id].map((name) => name && changes.emit(name));
  signal.addEventListener('abort', () => {
    for (const cancel of working.values()) cancel.abort();
  });

  async function work(run: RunRow, cancel: AbortSignal): Promise<void> {
    if (run.ended_at === null) await storeOutcome(context, run, await perform(run, cancel));
    nudge();
    const box = await db.selectFrom('boxes').selectAll().where('id', '=', run.box_id).executeTakeFirst();
    if (box) await boxes.remove(theServer(box), box);
    await db.updateTable('runs').set({ lease_owner: null, lease_until: null }).where('id', '=', run.id).execute();
    announce(run);
  }

  /** If the work throws, the lease runs out, and the run is taken up again from where it was. */
  function take(run: RunRow): void {
    if (working.has(run.id) || signal.aborted) return;
    const cancel = new AbortController();
    if (run.cancelled) cancel.abort();
    working.set(run.id, cancel);
    inBackground(context, 'a run', work(run, cancel.signal)).then(() => working.delete(run.id));
  }

  async function admit(): Promise<void> {
    const queued = (on: typeof db) => on.selectFrom('runs').select('id').where('state', '=', 'queued').orderBy('id');
    if (!(await queued(db).limit(1).executeTakeFirst())) return;
    const admitted = await db.transaction().execute(async (trx) => {
      // Writing the one row that all servers share makes them count in turn.
      await trx.updateTable('installation').set({ singleton: 1 }).execute();
      const running = await trx.selectFrom('runs').select('id').where('state', '=', 'running').execute();
      return trx
        .updateTable('runs')
        .set({ state: 'running', started_at: clock.now(), ...lease() })
        .where('state', '=', 'queued')
        .where('id', 'in', queued(trx).limit(Math.max(0, settings['max-runs'] - running.length)))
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
        .updateTable('runs')
        .where('id', 'in', [...working.keys()])
        .where('lease_owner', '=', serverId);
      for (const { id, cancelled } of await ours.set(lease()).returning(['id', 'cancelled']).execute()) {
        if (cancelled) working.get(id)?.abort();
      }
    }
    const orphaned = db.updateTable('runs').set(lease()).where('lease_until', '<=', clock.now());
    (await orphaned.returningAll().execute()).forEach(take);
    await inTurn(admit);
  }

  return {
    async recover() {
      await db.updateTable('runs').set({ lease_until: 0 }).where('lease_owner', '=', serverId).execute();
    },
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
