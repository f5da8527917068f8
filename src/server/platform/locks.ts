import type { Core } from './core.js';
import type { LeaseBook } from './leases.js';
import { createKeyedMutex, pause, withRetries } from './util/async.js';

const RETRY_MS = 100;

/**
 * Runs the jobs of one name in turn, on whichever servers they are. Never call it inside a transaction.
 *
 * `held` aborts when the lock's lease is lost or the server stops. Another server may then start the same job, so the
 * work must pass the signal on, and check it before each write.
 */
export type Exclusively = <Result>(name: string, work: (held: AbortSignal) => Promise<Result>) => Promise<Result>;

export function createLocks({ db, clock, log, serverId, signal }: Core, book: LeaseBook): Exclusively {
  const [leases, inTurn] = [book.on('locks'), createKeyedMutex()];

  const tryLock = (id: string) =>
    db
      .insertInto('locks')
      .values({ id, ...leases.fresh() })
      .onConflict((conflict) =>
        conflict
          .column('id')
          .doUpdateSet(leases.fresh())
          .where((row) =>
            row.or([row('locks.lease_owner', '=', serverId), row('locks.lease_until', '<=', clock.now())]),
          ),
      )
      .returning('id')
      .executeTakeFirst();

  return (name, work) =>
    inTurn(name, async () => {
      while (!(await withRetries(signal, () => tryLock(name)))) await pause(RETRY_MS, signal);
      using lease = leases.keep(name);
      try {
        return await work(lease.signal);
      } finally {
        // If this fails, the lease lapses by itself, and the work's own outcome is what the caller needs.
        const ours = db.deleteFrom('locks').where('id', '=', name).where('lease_owner', '=', serverId);
        await ours.execute().catch((err) => log.warn({ err, lock: name }, 'a lock was not released'));
      }
    });
}
