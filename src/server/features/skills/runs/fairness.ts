import type { Database } from '../../../platform/database/schema.js';

/** A run that has lasted this long may hold its place for hours, so other orgs stop waiting for it. */
const LONG_RUN_MS = 10_000;

/** An org that has runs going or waiting. */
interface Contender {
  /** Its waiting runs, oldest first. */
  waiting: string[];
  running: number;
  /** When a run of its own last started, or 0. */
  served_at: number;
}

/**
 * Each free place goes to the org with the fewest runs going, and among equals to the one that was served longest ago.
 *
 * No run is interrupted to free a place. Instead each long run adds a spare place, up to `max` of them, which only an
 * org below its fair share may take. So at most twice `max` run at once, and one org never has more than `max`.
 */
export function share(max: number, longRuns: number, contenders: Contender[]): string[] {
  const free = max - contenders.reduce((sum, { running }) => sum + running, 0);
  const spare = Math.min(longRuns, max);
  const fairShare = Math.max(1, Math.floor(max / contenders.length));
  const bids = contenders.flatMap(({ waiting, running, served_at }) =>
    waiting.map((id, ahead) => ({ id, going: running + ahead, served_at: ahead > 0 ? Infinity : served_at })),
  );
  bids.sort((a, b) => a.going - b.going || a.served_at - b.served_at || (a.id < b.id ? -1 : 1));
  return bids.filter(({ going }, rank) => rank < free + (going < fairShare ? spare : 0)).map(({ id }) => id);
}

/** When the next of the running runs becomes a long one, and so adds a spare place. */
export async function nextLongRunAt(db: Database, now: number): Promise<number | undefined> {
  const { first } = await db
    .selectFrom('runs')
    .select(({ fn }) => fn.min('started_at').as('first'))
    .where('state', '=', 'running')
    .where('started_at', '>', now - LONG_RUN_MS)
    .executeTakeFirstOrThrow();
  return first === null ? undefined : first + LONG_RUN_MS;
}

/** The runs to start next. Its cost follows the number of orgs that wait, and not the length of their queues. */
export async function nextRuns(trx: Database, max: number, now: number): Promise<string[]> {
  const running = await trx
    .selectFrom('runs')
    .select(['org_id', 'started_at'])
    .where('state', '=', 'running')
    .execute();
  const longRuns = running.filter(({ started_at }) => now - (started_at ?? now) >= LONG_RUN_MS).length;
  const places = max + Math.min(longRuns, max) - running.length;
  if (places <= 0) return [];

  const contenders = new Map<string, Contender>();
  const runningOf = (org_id: string) => contenders.get(org_id)?.running ?? 0;
  for (const { org_id } of running)
    contenders.set(org_id, { waiting: [], running: runningOf(org_id) + 1, served_at: 0 });
  const queued = trx.selectFrom('runs').select(['id', 'org_id']).where('state', '=', 'queued');
  for (let after = ''; ; ) {
    const rows = await queued.where('org_id', '>', after).orderBy('org_id').orderBy('id').limit(places).execute();
    const org_id = rows[0]?.org_id;
    if (!org_id) return share(max, longRuns, [...contenders.values()]);
    const { last } = await trx
      .selectFrom('runs')
      .select(({ fn }) => fn.max('started_at').as('last'))
      .where('org_id', '=', org_id)
      .executeTakeFirstOrThrow();
    contenders.set(org_id, {
      waiting: rows.filter((run) => run.org_id === org_id).map(({ id }) => id),
      running: runningOf(org_id),
      served_at: last ?? 0,
    });
    after = org_id;
  }
}
