import { RECONNECT_MS } from '../../../api/limits.js';
import { theServer } from '../../platform/calls.js';
import { BATCH, inBatches } from '../../platform/database/batches.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { inBackground, pause, repeat } from '../../platform/util/async.js';
import type { BoxContext } from './context.js';
import type { Converge } from './converge.js';
import { meetDeadline } from './deadlines.js';
import { reindexLayers } from './layers.js';
import type { Lifecycle } from './lifecycle.js';
import type { Pool } from './pool.js';
import { BOXES_TOPIC, listBoxes, liveBoxes } from './rows.js';
import { transition } from './transitions.js';

/** None of these timers queries the database while nothing changes, but for the last. */
const EVERY_MS = { holds: 1000, deaths: 2000, orphans: 600_000 };
const DEADLINES = ['idle_at', 'expires_at', 'delete_at', 'deadline_at'] as const;

/** Between batches of boxes, so that checking very many takes a steady share of the server and no burst. */
const BREATH_MS = 100;

interface Parts {
  pool: Pool;
  converge: Converge;
  lifecycle: Lifecycle;
}

/** Makes what exists agree with the database. */
export interface Reconciler {
  /** Call it before serving. With `alone`, no server has been looking after the boxes. */
  recover(alone: boolean): Promise<void>;
  /** One pass over the deadlines that are due. Returns the time of the next, if there is one. */
  meetDeadlines(): Promise<number | undefined>;
  /** One pass over the changes that a server began and did not finish. */
  resumeChanges(): Promise<unknown>;
  /** The boxes that are running or paused. It reads the database only after a change. */
  up(): Promise<BoxRow[]>;
  /** One pass over the boxes that should have processes. `between` runs between batches. */
  findDeaths(to: 'failed' | 'stopped', between?: () => Promise<void>): Promise<void>;
  /** Destroys the instances that are neither a box's nor the pool's. */
  destroyOrphans(): Promise<void>;
  /** Runs until the server stops. */
  run(): void;
}

export function createReconciler(context: BoxContext, { pool, converge, lifecycle }: Parts): Reconciler {
  const { db, driver, clock, serverId, activity, bundles, events, notifier, signal } = context;
  const jobs = context.jobs('boxes');
  const resume = ({ id }: BoxRow) => converge(id);
  const up = notifier.cached([BOXES_TOPIC], () => listBoxes(db, { states: ['running', 'paused'] }));
  const each = <Item>(name: string, items: Item[], work: (item: Item) => Promise<unknown>) =>
    Promise.all(items.map((item) => inBackground(context, name, work(item))));

  const findDeaths: Reconciler['findDeaths'] = async (to, between) => {
    // At start-up, a change that was under way is no reason to pass a box over: nobody is making it.
    const boxes = (await up()).filter((box) => to === 'stopped' || box.lease_until === null);
    for (const batch of inBatches(boxes)) {
      await each('checking a box', batch, (box) => lifecycle.checkLost(box, to));
      if (batch.length === BATCH) await between?.();
    }
  };

  /** The clients of throwaway boxes could not be heard, through no fault of theirs. */
  async function extendExpiry(): Promise<void> {
    const expires_at = clock.now() + RECONNECT_MS;
    await db.updateTable('boxes').set({ expires_at }).where('expires_at', '<', expires_at).execute();
  }

  async function putToSleep(box: BoxRow): Promise<void> {
    if (box.state === 'running' && (await events.idle.emit(box)).includes(true))
      return void (await activity.touch(db, box.id));
    const [to, action] =
      box.state === 'running' ? (['paused', 'box.pause'] as const) : (['stopped', 'box.stop'] as const);
    const changed = await transition(context, box, { to, cause: 'idle', by: [theServer(box), action] });
    if (changed) inBackground(context, 'putting an idle box to sleep', converge(box.id));
  }

  /** Only the deadline is in the query, so that both databases go by its index. */
  function due(deadline: (typeof DEADLINES)[number]): Promise<BoxRow[]> {
    return db
      .selectFrom('boxes')
      .selectAll()
      .where(deadline, '<=', clock.now())
      .orderBy(deadline)
      .limit(BATCH)
      .execute();
  }

  async function nextDeadline(): Promise<number | undefined> {
    const firstOf = (column: (typeof DEADLINES)[number]) =>
      db.selectFrom('boxes').select(column).where(column, 'is not', null).orderBy(column).limit(1).as(column);
    const firsts = await db.selectNoFrom(DEADLINES.map(firstOf)).executeTakeFirstOrThrow();
    const times = Object.values(firsts).filter((time) => typeof time === 'number');
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  async function meetDeadlines(): Promise<number | undefined> {
    const next = await nextDeadline();
    if (next === undefined || next > clock.now()) return next;
    await activity.renew({ all: true });
    const idle = (await due('idle_at')).filter((box) => box.lease_until === null && box.deleted_at === null);
    await each('putting an idle box to sleep', idle, putToSleep);
    const abandoned = (await due('expires_at')).filter((box) => box.state !== 'starting');
    await each('deleting a throwaway box', abandoned, (box) => lifecycle.remove(theServer(box), box, 'abandoned'));
    await each("ending a box's lifetime", await due('delete_at'), (box) =>
      lifecycle.remove(theServer(box), box, 'lifetime'),
    );
    await each("meeting a box's deadline", await due('deadline_at'), (box) =>
      meetDeadline(context, { converge, lifecycle }, box),
    );
    return nextDeadline();
  }

  /** A pass fails when the database is away, and then no server could renew a keepalive. */
  let lastPassFailed = false;
  async function meetDeadlinesFairly(): Promise<number | undefined> {
    if (lastPassFailed) await extendExpiry();
    lastPassFailed = true;
    const next = await meetDeadlines();
    lastPassFailed = false;
    return next;
  }

  async function destroyOrphans(): Promise<void> {
    // An instance is in the database before it exists, and moves from the pool to a box: read in that order.
    const found = await driver.runtime.list();
    const pooled = await db.selectFrom('pool').select('instance_id').execute();
    const owned = await db.selectFrom('boxes').select('instance_id').where('instance_id', 'is not', null).execute();
    const known = new Set([...pooled, ...owned].map(({ instance_id }) => instance_id));
    for (const instance of found) {
      if (!known.has(instance)) await inBackground(context, 'destroying an orphan', driver.runtime.destroy(instance));
    }
  }

  async function pruneBundles(): Promise<void> {
    const started = liveBoxes(db).clearSelect().select('bundle').where('state', 'in', ['running', 'paused']);
    const used = await started.union(db.selectFrom('environments').select('bundle')).execute();
    await bundles.prune(used.flatMap(({ bundle }) => bundle ?? []));
  }

  return {
    meetDeadlines,
    resumeChanges: () => jobs.resumeLapsed(resume),
    up,
    findDeaths,
    destroyOrphans,

    async recover(alone) {
      await db.deleteFrom('pool').where('server_id', '=', serverId).execute();
      if (!alone) return;
      await reindexLayers(db);
      await extendExpiry();
      await findDeaths('stopped');
    },

    run() {
      pool.run();
      jobs.watch(resume);
      inBackground(context, 'destroying orphans', destroyOrphans().then(driver.host.prune).then(pruneBundles));
      notifier.loop('meeting deadlines', [BOXES_TOPIC], meetDeadlinesFairly);
      // A slow pass must not make this server's boxes look idle or abandoned to the others.
      repeat(context, 'renewing holds', EVERY_MS.holds, () => activity.renew());
      repeat(context, 'checking boxes', EVERY_MS.deaths, () => findDeaths('failed', () => pause(BREATH_MS, signal)));
      repeat(context, 'destroying orphans', EVERY_MS.orphans, destroyOrphans);
    },
  };
}
