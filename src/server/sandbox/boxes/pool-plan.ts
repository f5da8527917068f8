import { GiB } from '../../../api/limits.js';
import type { OrgRow, PoolRow } from '../../platform/database/schema.js';
import { SERVERS_TOPIC } from '../../platform/jobs.js';
import { newestOf, pinnedEnvironments, templateOf } from '../../resources/environments/index.js';
import { ORIGINS_TOPIC } from '../../resources/images/rows.js';
import { costOf, type PoolContext } from './pool-instances.js';
import { defaultRecipe, idOf, isUsual, type PoolSpec, type Recipe, recipeForSpec } from './pool-shapes.js';
import {
  type Demand,
  earnedSize,
  isForgotten,
  lastCreateOf,
  NO_DEMAND,
  type Room,
  SPARE,
  shareBudget,
  withCreate,
} from './pool-sizing.js';
import { readOrg } from './quotas.js';
import { usualLimits } from './settings.js';

/** Beyond this, an org's shape that was used longest ago is forgotten. */
const SHAPES_PER_ORG = 32;
/** Without `--pool-memory`: this part of the host's memory, or where boxes have no one host, this much. */
const USUAL_BUDGET = { part: 1 / 10, bytes: 4 * GiB };
/** Of the room that boxes leave free, pools grow into one part, and shrink once they hold the other. The gap keeps them from flapping. */
const PART_OF_FREE = { grow: 1 / 4, keep: 1 / 2 };
/** Until a start of the shape has been timed. */
const USUAL_REFILL_MS = 250;

/** What this server knows of one pool. It is only in memory: after a restart, demand earns its pools again. */
export interface PoolState {
  readonly spec: PoolSpec;
  demand: Demand;
  /** How long it took to replace a box, the last time. */
  refillMs: number;
  refilledAt: number;
  /** The memory that its last instance took, with a service started in it. */
  serviceMemory?: number;
  missedAt: number;
  hits: number;
  misses: number;
  /** Set while starts of this shape fail. */
  failure?: { shapeKey: string; count: number; retryAt: number; message: string };
}

const UNUSED = { demand: NO_DEMAND, refillMs: USUAL_REFILL_MS, refilledAt: 0, missedAt: 0, hits: 0, misses: 0 };

/** A pool, with what the database says of it. */
export interface Target {
  state: PoolState;
  recipe: Recipe;
  /** Absent for the default pool. */
  org?: OrgRow;
  /** This server's part of its pin. */
  pinned?: number;
}

export interface Sized extends Target {
  /** What its pin or its demand asks for. */
  wanted: number;
  /** It grows to `size`, and shrinks to `most`. */
  size: number;
  most: number;
}

/** Decides which pools this server keeps, and how large. */
export interface PoolPlan {
  /** Counts a create towards its org's pool. */
  noteCreate(spec: PoolSpec): PoolState;
  stateOf(spec: PoolSpec): PoolState;
  /** Reads the database only for a new pool, and after an image, an environment or the set of servers has changed. */
  targets(): Promise<Target[]>;
  /** Makes no query. `rows` are this server's instances. */
  size(targets: Target[], rows: PoolRow[]): Promise<Sized[]>;
}

const pinKeyOf = (org_id: string | null, environment: string | null) => `${org_id} ${environment}`;

export function createPoolPlan(context: PoolContext): PoolPlan {
  const { db, driver, settings, serverId, clock, notifier } = context;
  const states = new Map<string, PoolState>();

  function stateOf(spec: PoolSpec): PoolState {
    const id = idOf(spec);
    const state = states.get(id) ?? { spec, ...UNUSED };
    states.set(id, state);
    return state;
  }

  function forgetExcess(org_id: string | null): void {
    const own = [...states.values()].filter(({ spec, demand }) => spec.org_id === org_id && demand !== NO_DEMAND);
    own.sort((a, b) => lastCreateOf(b.demand) - lastCreateOf(a.demand));
    for (const { spec } of own.slice(SHAPES_PER_ORG - 1)) states.delete(idOf(spec));
  }

  /** The default pool serves first. An org earns more of the same boxes only with a burst that is larger than it. */
  function earnedBy({ spec, demand }: PoolState): number {
    const earned = earnedSize(demand, clock.now());
    if (!isUsual(context, spec)) return earned;
    const beyond = earned - settings['pool-size'];
    return beyond > SPARE ? beyond : 0;
  }

  /** A pin is for the whole installation, so the live servers divide it. */
  async function readPins(): Promise<Map<string, { spec: PoolSpec; size: number }>> {
    const pins = new Map<string, { spec: PoolSpec; size: number }>();
    const rows = await pinnedEnvironments(db);
    if (rows.length === 0) return pins;
    const alive = await db.selectFrom('servers').select('id').where('alive_until', '>', clock.now()).execute();
    const servers = [...new Set([serverId, ...alive.map(({ id }) => id)])].sort();
    for (const { org_id, name, pool } of rows) {
      const newest = await newestOf(db, org_id, name);
      const usual = usualLimits(context, await readOrg(db, org_id), newest && templateOf(newest).size);
      const spec = { org_id, environment: name, version: null, image: null, ...usual };
      const size = Math.ceil(Math.max(0, (pool ?? 0) - servers.indexOf(serverId)) / servers.length);
      pins.set(pinKeyOf(org_id, name), { spec, size });
    }
    return pins;
  }

  const readKnown = notifier.cached([ORIGINS_TOPIC, SERVERS_TOPIC], async () => ({
    pins: await readPins(),
    resolved: new Map<PoolState, Pick<Target, 'recipe' | 'org'>>(),
  }));

  async function resolve(spec: PoolSpec): Promise<Pick<Target, 'recipe' | 'org'> | undefined> {
    const recipe = await recipeForSpec(context, db, spec);
    return recipe && spec.org_id ? { recipe, org: await readOrg(db, spec.org_id) } : undefined;
  }

  async function targets(): Promise<Target[]> {
    const { pins, resolved } = await readKnown();
    const usual = defaultRecipe(context);
    const found: Target[] = [{ state: stateOf(usual.spec), recipe: usual }];
    for (const { spec } of pins.values()) stateOf(spec);
    for (const [id, state] of [...states]) {
      const { spec, demand } = state;
      if (spec.org_id === null) continue;
      const pin = pins.get(pinKeyOf(spec.org_id, spec.environment));
      const pinned = pin && idOf(pin.spec) === id ? pin.size : undefined;
      if (pinned === undefined && isForgotten(demand, clock.now())) states.delete(id);
      // A pin is the environment's whole number, so its other versions and limits earn nothing.
      if (pinned === undefined && (pin || earnedBy(state) === 0)) continue;
      const known = resolved.get(state) ?? (await resolve(spec));
      if (known) {
        resolved.set(state, known);
        found.push({ state, pinned, ...known });
      } else states.delete(id);
    }
    return found;
  }

  /** How much the pools but the default one may hold, as they grow and before they shrink. */
  async function budgets(rows: PoolRow[]): Promise<Record<keyof typeof PART_OF_FREE, Room>> {
    const total = await driver.host.total?.();
    const free = total ? await driver.host.free() : { memory: Infinity, disk: Infinity };
    const limit = settings['pool-memory'] ?? (total ? total.memory * USUAL_BUDGET.part : USUAL_BUDGET.bytes);
    const spare = (kind: keyof Room) => {
      const held = rows.reduce((sum, row) => sum + (row.org_id === null ? 0 : row[kind]), 0);
      return Math.max(0, free[kind] + held - settings[`${kind}-reserve`]);
    };
    const within = (part: number) => ({ memory: Math.min(limit, spare('memory') * part), disk: spare('disk') * part });
    return { grow: within(PART_OF_FREE.grow), keep: within(PART_OF_FREE.keep) };
  }

  async function size(all: Target[], rows: PoolRow[]): Promise<Sized[]> {
    const usual = settings['pool-size'];
    const shared = all.filter(({ org }) => !org).map((each) => ({ ...each, wanted: usual, size: usual, most: usual }));
    const wants = all.flatMap((target) => {
      const { org, pinned, state } = target;
      const wanted = pinned ?? earnedBy(state);
      const idle = costOf(driver, state.spec);
      const cost = { ...idle, memory: Math.max(idle.memory, state.serviceMemory ?? 0) };
      const costs = { cost, memoryLimit: state.spec.memory ?? 0 };
      return org && wanted > 0 ? { target, org, size: wanted, isPinned: pinned !== undefined, ...costs } : [];
    });
    if (wants.length === 0) return shared;
    const { grow, keep } = await budgets(rows);
    const [sizes, mosts] = [shareBudget(wants, grow), shareBudget(wants, keep)];
    const sized = wants.map(({ target, size: wanted }, at) => {
      const most = mosts[at] ?? 0;
      return { ...target, wanted, size: Math.min(sizes[at] ?? 0, most), most };
    });
    return [...shared, ...sized];
  }

  return {
    targets,
    size,
    stateOf,
    noteCreate(spec) {
      if (!states.has(idOf(spec))) forgetExcess(spec.org_id);
      const state = stateOf(spec);
      const refill = { ms: state.refillMs, atOnce: driver.host.sizing.refillsAtOnce };
      state.demand = withCreate(state.demand, clock.now(), refill);
      return state;
    },
  };
}
