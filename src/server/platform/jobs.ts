import type { Kysely, UpdateQueryBuilder, UpdateResult } from 'kysely';
import type { Core } from './core.js';
import type { Database, Tables } from './database/schema.js';
import { LEASE_MS, type LeaseBook, type Leased, type LeasedTable, type Leases } from './leases.js';
import type { Notifier } from './notifier.js';
import { inBackground, singleflight, withRetries } from './util/async.js';

/** Notified when a server joins, stops or is found dead. */
export const SERVERS_TOPIC = 'servers';

export interface Attempt {
  /** Aborts when the lease is lost, or the server stops. Pass it on to all that the work waits for. */
  signal: AbortSignal;
  /** No attempt follows at once, so the work may treat a passing error as lasting. */
  isLast: boolean;
}

/**
 * Durable work on a row, which one server does and another may finish. The row's lease says that work is owed, and to
 * which server. The work releases it. If every attempt fails, or the server dies, the lease lapses and the job resumes.
 */
interface JobRunner<Table extends LeasedTable>
  extends Pick<Leases<Tables[Table]>, 'fresh' | 'isOurs' | 'take' | 'release'> {
  /**
   * Does `work` on a row whose lease is ours, and renews the lease meanwhile. After an error that may pass, it reads the
   * row again and retries, up to a cap. If the lease has gone by then, it resolves with the work not done. A caller that
   * comes while the row's job runs here shares that job's outcome.
   */
  run(row: Tables[Table], work: (row: Tables[Table], attempt: Attempt) => Promise<void>): Promise<void>;
  /** An update of the row that does nothing once another server has taken its lease. Make the job's writes with it. */
  fenced(db: Database, id: string): UpdateQueryBuilder<Tables, Table, Table, UpdateResult>;
  /** One pass: takes the rows whose leases have lapsed, and hands each to `resume`. Returns when the next may lapse. */
  resumeLapsed(resume: (row: Tables[Table]) => Promise<unknown>): Promise<number | null>;
  /** Makes such a pass whenever one may be needed, until the server stops. */
  watch(resume: (row: Tables[Table]) => Promise<unknown>): void;
}

/** There is one runner for each table. */
export type Jobs = <Table extends LeasedTable>(table: Table) => JobRunner<Table>;

export function createJobs(core: Core, book: LeaseBook, notifier: Notifier): Jobs {
  const { db, serverId } = core;
  const runners = new Map<LeasedTable, unknown>();

  function createRunner<Table extends LeasedTable>(table: Table): JobRunner<Table> {
    const leases = book.on(table);
    const topic = `leases:${table}`;
    const once = singleflight<void>();
    let hasReminder = false;

    /** A lease that is written here may never be released, so the watcher looks once it could have lapsed. */
    function withReminder<Columns>(columns: Columns): Columns {
      if (hasReminder) return columns;
      hasReminder = true;
      setTimeout(() => {
        hasReminder = false;
        notifier.notify(db, topic);
      }, LEASE_MS).unref();
      return columns;
    }

    const resumeLapsed: JobRunner<Table>['resumeLapsed'] = async (resume) => {
      const lapsesAt = await leases.nextLapse();
      if (lapsesAt === null || lapsesAt > core.clock.now()) return lapsesAt;
      for (const row of await leases.takeLapsed()) inBackground(core, `resuming work on ${table}`, resume(row));
      return leases.nextLapse();
    };

    return {
      isOurs: leases.isOurs,
      release: leases.release,
      fresh: () => withReminder(leases.fresh()),
      take: (id) => withReminder(leases.take(id)),
      resumeLapsed,
      watch(resume) {
        notifier.loop(`resuming work on ${table}`, [topic, SERVERS_TOPIC], () => resumeLapsed(resume));
      },

      run(first, work) {
        const { id } = first as Leased;
        let isFirst = true;
        const attempt = async (isLast: boolean) => {
          const row = isFirst ? first : await leases.take(id);
          isFirst = false;
          if (!row) return;
          using lease = leases.keep(id);
          await work(row, { signal: lease.signal, isLast });
        };
        return once(id, () => withRetries(core.signal, attempt));
      },

      fenced(on, id) {
        // Kysely cannot type a query on a table that is itself a type parameter.
        const untyped = on as unknown as Kysely<Record<string, Leased>>;
        const update = untyped
          .updateTable(table as string)
          .where('id', '=', id)
          .where('lease_owner', '=', serverId);
        return update as unknown as ReturnType<JobRunner<Table>['fenced']>;
      },
    };
  }

  return <Table extends LeasedTable>(table: Table) => {
    if (!runners.has(table)) runners.set(table, createRunner(table));
    return runners.get(table) as JobRunner<Table>;
  };
}
