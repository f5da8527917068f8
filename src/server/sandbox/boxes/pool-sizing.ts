// How many boxes each pool should hold. Everything here is pure.

const MINUTE_MS = 60_000;
/** How long a size outlasts the last create that needed it: twice the longest pause between such creates, within these. */
export const KEEP_MS = { least: 2 * MINUTE_MS, most: 30 * MINUTE_MS };
const HISTORY_MS = 2 * KEEP_MS.most;
/** The most that demand alone earns. Starting and removing more would cost more than one burst gains from them. */
export const MAX_EARNED = 32;
/** An earned pool holds this many more than its demand has needed. */
export const SPARE = 1;

/** Up to a minute of creates. */
interface Period {
  firstAt: number;
  lastAt: number;
  creates: number;
  /** The smallest pool that would have served them all. */
  needed: number;
}

/** The recent creates of one shape. */
export interface Demand {
  /** Oldest first. */
  periods: Period[];
  /** When each box that was taken lately would be replaced, if every create had been served from the pool. */
  refills: number[];
}

export const NO_DEMAND: Demand = { periods: [], refills: [] };

/** Adds a create. A box that is taken is replaced in `refill.ms`, with `refill.atOnce` under way at most. */
export function withCreate(demand: Demand, now: number, refill: { ms: number; atOnce: number }): Demand {
  const pending = demand.refills.filter((at) => at > now);
  const readyAt = (pending.at(-refill.atOnce) ?? now) + refill.ms;
  const refills = pending.length < MAX_EARNED ? [...pending, readyAt] : pending;

  const periods = isForgotten(demand, now) ? [] : demand.periods.filter(({ lastAt }) => now - lastAt < HISTORY_MS);
  const isOpen = now - (periods.at(-1)?.firstAt ?? -Infinity) < MINUTE_MS;
  const { firstAt = now, creates = 0, needed = 0 } = (isOpen && periods.pop()) || {};
  periods.push({ firstAt, lastAt: now, creates: creates + 1, needed: Math.max(needed, refills.length) });
  return { periods, refills };
}

export function lastCreateOf({ periods }: Demand): number {
  return periods.at(-1)?.lastAt ?? -Infinity;
}

/** After such a pause, the next create counts as a first one. */
export function isForgotten(demand: Demand, now: number): boolean {
  return now - lastCreateOf(demand) >= KEEP_MS.most;
}

/**
 * The size that demand has earned: what its recent bursts needed, and one to spare. Each size is kept for as long as
 * its own rhythm suggests, so a burst every ten minutes keeps a large pool, and a single burst does not.
 */
export function earnedSize({ periods }: Demand, now: number): number {
  if (periods.reduce((sum, { creates }) => sum + creates, 0) < 2) return 0;
  for (const size of [...new Set(periods.map(({ needed }) => needed))].sort((a, b) => b - a)) {
    const times = periods.filter(({ needed }) => needed >= size).map(({ lastAt }) => lastAt);
    const pauses = times.map((at, index) => at - (times[index - 1] ?? at)).filter((ms) => ms < KEEP_MS.most);
    const keepMs = Math.min(Math.max(2 * Math.max(...pauses), KEEP_MS.least), KEEP_MS.most);
    if (now - Math.max(...times) < keepMs) return Math.min(size + SPARE, MAX_EARNED);
  }
  return 0;
}

/** In bytes. */
export interface Room {
  memory: number;
  disk: number;
}

export interface Want {
  org: { id: string; max_boxes: number | null; max_memory: number | null; max_disk: number | null };
  size: number;
  isPinned: boolean;
  /** What each of its boxes takes from the host while it waits. */
  cost: Room;
  /** What each would count against the org's `max_memory`. */
  memoryLimit: number;
}

interface Bid {
  index: number;
  cost: Room;
  /** The part of the budget that its org would hold with it, of memory or of disk, whichever is greater. */
  share: number;
}

const fits = (cost: Room, room: Room): boolean => cost.memory <= room.memory && cost.disk <= room.disk;

/** One bid for each box that an org wants and could use: its pinned ones first, and within each kind, one of each in turn. */
function bidsOf(wants: [index: number, want: Want][], budget: Room): Bid[] {
  const boxes = wants
    .flatMap(([index, want]) => Array.from({ length: want.size }, (_, turn) => ({ ...want, index, turn })))
    .sort((a, b) => Number(b.isPinned) - Number(a.isPinned) || a.turn - b.turn);
  const bids: Bid[] = [];
  let held: Room = { memory: 0, disk: 0 };
  let limits = 0;
  for (const { org, index, cost, memoryLimit } of boxes) {
    const next = { memory: held.memory + cost.memory, disk: held.disk + cost.disk };
    const counted = { memory: limits + memoryLimit, disk: next.disk };
    const quota = { memory: org.max_memory ?? Infinity, disk: org.max_disk ?? Infinity };
    if (bids.length === org.max_boxes || !fits(counted, quota) || !fits(next, budget)) continue;
    held = next;
    limits = counted.memory;
    bids.push({ index, cost, share: Math.max(next.memory / budget.memory || 0, next.disk / budget.disk || 0) });
  }
  return bids;
}

/** The size that each want gets. Where the budget is short, orgs get equal parts, and what one leaves goes to the rest. */
export function shareBudget(wants: Want[], budget: Room): number[] {
  const byOrg = new Map<string, [number, Want][]>();
  for (const [index, want] of wants.entries())
    byOrg.set(want.org.id, [...(byOrg.get(want.org.id) ?? []), [index, want]]);
  const bids = [...byOrg.values()].flatMap((own) => bidsOf(own, budget)).sort((a, b) => a.share - b.share);

  const sizes = wants.map(() => 0);
  const left = { ...budget };
  for (const { index, cost } of bids) {
    if (!fits(cost, left)) continue;
    left.memory -= cost.memory;
    left.disk -= cost.disk;
    sizes[index] = (sizes[index] ?? 0) + 1;
  }
  return sizes;
}
