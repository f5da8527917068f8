import type { PoolStatus } from '../../../api/server.js';
import type { BoxRow, Database, PoolRow } from '../../platform/database/schema.js';
import { LEASE_MS } from '../../platform/leases.js';
import { createSemaphore } from '../../platform/util/async.js';
import { ORIGINS_TOPIC } from '../../resources/images/rows.js';
import { type AdmitDisk, createDiskAdmission } from './disk-admission.js';
import { createPoolInstances, type PoolContext, poolTopic } from './pool-instances.js';
import { createPoolPlan } from './pool-plan.js';
import { createRefiller, isOf, type Refiller } from './pool-refill.js';
import { defaultRecipe, hasDefaultShape, isUsual, type PoolSpec, type Recipe, recipeForBox } from './pool-shapes.js';
import type { Room } from './pool-sizing.js';
import type { StartQueue } from './start-queue.js';

export const POOL_KINDS = ['default', 'image', 'environment'] as const;
type PoolKind = (typeof POOL_KINDS)[number];
type Outcome = 'hits' | 'misses';

/** An instance that a new box has taken, and that still waits for its claim. */
export interface PreStarted {
  instance_id: string;
  boot_secret: string;
  bundle: string;
  /** It was started with the box's limits. */
  hasLimits: boolean;
  /** Call it once it is known whether the box could use it. */
  count(outcome: Outcome): void;
}

/**
 * Instances that are started ahead of time, and belong to no box yet. There is a pool for the default image, and one for
 * each shape that is pinned or in demand. An instance that has been taken never comes back.
 */
export interface Pool extends Pick<Refiller, 'pass' | 'fill' | 'idle'> {
  /** Call it in the transaction that inserts the box, and record the result there. A rollback puts the instance back. */
  take(trx: Database, box: BoxRow): Promise<string | null>;
  /** What `take` gave the box. It answers once, and only on this server: any other start of the box is a cold one. */
  handOver(box: BoxRow): PreStarted | undefined;
  /** Discards instances for the sake of a real box. False if they could not free that much. */
  giveWay(kind: keyof Room, bytes: number): Promise<boolean>;
  /** Each start that reserves a disk goes through this, as the pools' own do. */
  admitDisk: AdmitDisk;
  /** Keeps the pools filled, until the server stops. */
  run(): void;
  /** Has the pools look again at what they should start. */
  refresh(): Promise<void>;
  /** This server's pools. The default one has no org. */
  status(): Promise<PoolStatus[]>;
  /** The creates that this server has served since it started. */
  readonly totals: Record<PoolKind, Record<Outcome, number>>;
  /** Destroys this server's share. */
  empty(): Promise<void>;
}

export function kindOf({ org_id, environment }: Pick<PoolSpec, 'org_id' | 'environment'>): PoolKind {
  if (org_id === null) return 'default';
  return environment === null ? 'image' : 'environment';
}

export function createPool(context: PoolContext, starts: StartQueue): Pool {
  const { db, driver, settings, serverId, clock, notifier, images } = context;
  const isOff = settings['pool-size'] === 0;
  const admitDisk = createDiskAdmission(driver.host, settings['disk-reserve']);
  const instances = createPoolInstances(context, admitDisk);
  const plan = createPoolPlan(context);
  const refiller = createRefiller(context, plan, instances, starts);
  const inTurn = createSemaphore(1);
  const none = () => ({ hits: 0, misses: 0 });
  const totals = { default: none(), image: none(), environment: none() };
  /** By the box's id, oldest first. */
  const taken = new Map<string, PreStarted & { at: number }>();

  images.removing.on(instances.discardBuiltOn);

  /** A create that was rolled back never comes for its instance. */
  function forgetUnclaimed(): void {
    for (const [id, { at }] of taken) {
      if (clock.now() - at < LEASE_MS) return;
      taken.delete(id);
    }
  }

  async function takeFor(trx: Database, recipe: Recipe): Promise<PoolRow | undefined> {
    const { spec, shapeKey, limitsKey } = recipe;
    const defaultKey = hasDefaultShape(context, recipe) ? defaultRecipe(context).shapeKey : undefined;
    const takeOwn = () => instances.take(trx, shapeKey, limitsKey);
    if (defaultKey && isUsual(context, spec)) return (await instances.take(trx, defaultKey, limitsKey)) ?? takeOwn();
    const own = await takeOwn();
    if (own || !driver.runtime.setLimits) return own;
    // Changing an instance's limits is slower than finding one that has them, and much quicker than a start.
    const shared = defaultKey ? await instances.take(trx, defaultKey) : undefined;
    // A limit can be changed, but not lifted.
    return shared ?? (spec.memory === null ? undefined : instances.take(trx, shapeKey));
  }

  async function take(trx: Database, box: BoxRow): Promise<string | null> {
    const recipe = isOff ? undefined : await recipeForBox(context, trx, box);
    if (!recipe) return null;
    const { spec, shape, limitsKey } = recipe;
    const own = plan.noteCreate(spec);
    const row = await takeFor(trx, recipe);
    // The hit or miss goes to the default pool if that could have served the create, unless the org's own pool did.
    const state = isUsual(context, spec) && !row?.org_id ? plan.stateOf(defaultRecipe(context).spec) : own;
    const count = (outcome: Outcome) => {
      state[outcome]++;
      if (outcome === 'misses') state.missedAt = clock.now();
      totals[kindOf(state.spec)][outcome]++;
    };
    await notifier.notify(trx, ...new Set([serverId, row?.server_id ?? serverId].map(poolTopic)));
    if (!row) {
      count('misses');
      return null;
    }
    starts.noteHandover();
    forgetUnclaimed();
    const { instance_id, boot_secret } = row;
    const hasLimits = row.limits === limitsKey;
    taken.set(box.id, { instance_id, boot_secret, bundle: shape.bundle, hasLimits, count, at: clock.now() });
    return instance_id;
  }

  async function ownRows() {
    return (await instances.list()).filter((row) => row.server_id === serverId);
  }

  return {
    take,
    totals,
    admitDisk,
    pass: refiller.pass,
    fill: refiller.fill,
    idle: refiller.idle,
    run: () => void (isOff || refiller.run()),
    refresh: () => notifier.notify(db, ORIGINS_TOPIC),

    handOver(box) {
      const instance = taken.get(box.id);
      taken.delete(box.id);
      return instance?.instance_id === box.instance_id ? instance : undefined;
    },

    giveWay: (kind, bytes) =>
      inTurn(async () => {
        const hasFreed = !isOff && (await instances.release(kind, bytes));
        if (hasFreed) refiller.holdBack();
        return hasFreed;
      }),

    async status() {
      const rows = await ownRows();
      const targets = (await plan.targets()).filter(({ org }) => !org || !isOff);
      return (await plan.size(targets, rows)).map(({ state, recipe, pinned, wanted, size }) => ({
        ...state.spec,
        pinned: pinned !== undefined,
        wanted,
        size,
        ready: rows.filter((row) => row.ready && isOf(row, recipe)).length,
        hits: state.hits,
        misses: state.misses,
        error: state.failure?.message ?? null,
      }));
    },

    async empty() {
      await refiller.idle();
      await Promise.all((await ownRows()).map(({ instance_id }) => instances.discard(instance_id)));
    },
  };
}
