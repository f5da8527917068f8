import { type Kysely, sql } from 'kysely';
import type { Core } from './core.js';
import { BATCH, inBatches } from './database/paging.js';
import type { LeaseColumns, Tables } from './database/schema.js';
import { repeat } from './util/async.js';

/** How long a dead server's work waits before another server may take it. */
export const LEASE_MS = 10_000;
export const RENEW_MS = 2000;

export const NO_LEASE = { lease_owner: null, lease_until: null };

export type Leased = LeaseColumns & { id: string };
export type LeasedTable = { [Name in keyof Tables]: Tables[Name] extends Leased ? Name : never }[keyof Tables];

interface Kept extends Disposable {
  /** Aborts when the lease turns out to be lost, and when the server stops. */
  signal: AbortSignal;
}

/**
 * Gives the work on a row to one server at a time. A lease that is neither renewed nor released lapses.
 * A server that stalled learns of its loss late, so its writes need fencing: make them conditional on `lease_owner`.
 */
export interface Leases<Row> {
  /** The columns of a new lease for this server: for an insert, or an update whose own condition decides the race. */
  fresh(): LeaseColumns;
  /** Whether the lease is this server's, with enough time left to reach the next renewal. */
  isOurs(row: LeaseColumns): boolean;
  /** Returns the row, if its lease was ours or had lapsed. */
  take(id: string): Promise<Row | undefined>;
  /** When the first of the table's leases lapses, if there is any. */
  nextLapse(): Promise<number | null>;
  /** Takes a batch of the rows whose leases have lapsed. */
  takeLapsed(): Promise<Row[]>;
  /** Renews it until the result is disposed. */
  keep(id: string): Kept;
  /** Does nothing to a lease that has become another's. */
  release(id: string): Promise<void>;
}

/** Sets a `fresh` lease in any update, but another server's live one stays. That server must reread the row before it releases. */
export function unlessTaken({ lease_owner, lease_until }: LeaseColumns, now: number) {
  const taken = sql`lease_owner <> ${lease_owner} and lease_until > ${now}`;
  return {
    lease_owner: sql<string>`case when ${taken} then lease_owner else ${lease_owner} end`,
    lease_until: sql<number>`case when ${taken} then lease_until else ${lease_until} end`,
  };
}

export type LeaseBook = ReturnType<typeof createLeaseBook>;

export function createLeaseBook(core: Core) {
  const { clock, serverId, signal } = core;
  // Kysely cannot type a query on a table that is itself a type parameter.
  const db = core.db as unknown as Kysely<Record<string, Leased>>;
  const keptIn = new Map<string, Map<AbortController, string>>();
  const fresh = () => ({ lease_owner: serverId, lease_until: clock.now() + LEASE_MS });
  const ours = (table: string) =>
    db.updateTable(table).where('lease_owner', '=', serverId).where('lease_until', 'is not', null);

  async function renew(): Promise<void> {
    const startedAt = clock.now();
    for (const [table, kept] of keptIn) {
      for (const batch of inBatches([...kept])) {
        const ids = batch.map(([, id]) => id);
        const rows = await ours(table).where('id', 'in', ids).set(fresh()).returning('id').execute();
        const renewed = new Set(rows.map(({ id }) => id));
        for (const [holder, id] of batch) if (!renewed.has(id)) holder.abort(new Error(`The lease on ${id} was lost.`));
      }
    }
    renewedAt = startedAt;
  }

  function abortAll(reason: unknown): void {
    for (const kept of keptIn.values()) for (const holder of kept.keys()) holder.abort(reason);
  }

  /** A server that cannot reach a shared database must assume that the others can, and have taken its work over. */
  let renewedAt = clock.now();
  async function watchRenewals(): Promise<void> {
    if (clock.now() - renewedAt > LEASE_MS) abortAll(new Error('The leases could not be renewed in time.'));
  }

  function on(table: string): Leases<Leased> {
    const kept = keptIn.get(table) ?? new Map<AbortController, string>();
    keptIn.set(table, kept);
    const taking = () => db.updateTable(table).set(fresh()).returningAll();
    return {
      fresh,
      isOurs: ({ lease_owner, lease_until }) =>
        lease_owner === serverId && (lease_until ?? 0) > clock.now() + LEASE_MS / 2,
      take: (id) =>
        taking()
          .where('id', '=', id)
          .where((row) => row.or([row('lease_owner', '=', serverId), row('lease_until', '<=', clock.now())]))
          .executeTakeFirst(),
      async nextLapse() {
        const leased = db.selectFrom(table).select('lease_until').where('lease_until', 'is not', null);
        return (await leased.orderBy('lease_until').limit(1).executeTakeFirst())?.lease_until ?? null;
      },
      takeLapsed() {
        const now = clock.now();
        const lapsed = db.selectFrom(table).select('id').where('lease_until', '<=', now).orderBy('lease_until');
        return taking().where('id', 'in', lapsed.limit(BATCH)).where('lease_until', '<=', now).execute();
      },
      keep(id) {
        const holder = new AbortController();
        if (signal.aborted) holder.abort(signal.reason);
        kept.set(holder, id);
        return { signal: holder.signal, [Symbol.dispose]: () => kept.delete(holder) };
      },
      async release(id) {
        await ours(table).where('id', '=', id).set(NO_LEASE).execute();
      },
    };
  }

  repeat(core, 'renewing leases', RENEW_MS, renew);
  if (core.settings['database-url']) repeat(core, 'watching leases', RENEW_MS, watchRenewals);
  signal.addEventListener('abort', () => abortAll(signal.reason));

  return {
    on: <Table extends LeasedTable>(table: Table) => on(table) as Leases<Tables[Table]>,
    /** Lets all of this server's leases lapse at once. Call it as the server starts, and as it stops. */
    async giveUp(): Promise<void> {
      for (const table of keptIn.keys()) await ours(table).set({ lease_until: 0 }).execute();
    },
  };
}
