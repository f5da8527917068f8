import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import { msOf } from '../../platform/core.js';
import { BATCH } from '../../platform/database/batches.js';
import type { Database } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { repeat } from '../../platform/util/async.js';
import type { Driver } from '../../runtime/driver.js';
import { RULES, type Rule } from './rules.js';

const EVERY_MS = { least: 500, most: 600_000 };

/** Returns how many rows went. */
async function removeBatch(trx: Database, rule: Rule, before: number): Promise<number> {
  const table = sql.table(rule.table);
  const since = sql.ref(rule.since);
  const key = sql.raw(rule.key ?? 'id');
  const due = sql`select ${key} from ${table}
    where ${since} < ${before} and ${sql.raw(rule.only ?? 'true')} order by ${since}, ${key} limit ${BATCH}`;
  for (const [other, column] of Object.entries(rule.along ?? {}))
    await sql`delete from ${sql.table(other)} where ${sql.ref(column)} in (${due})`.execute(trx);
  const { numAffectedRows } = await sql`delete from ${table} where (${key}) in (${due})`.execute(trx);
  return Number(numAffectedRows);
}

async function removeOldRows({ db, clock, settings, signal }: Platform): Promise<void> {
  const now = clock.now();
  for (const rule of RULES.filter(({ keep }) => settings[keep] > 0)) {
    const before = now - msOf(settings[rule.keep]);
    // SQLite works on the main thread, so requests get their turn between batches.
    while ((await db.transaction().execute((trx) => removeBatch(trx, rule, before))) === BATCH)
      await nextTurn(undefined, { signal });
  }
}

/** Removes what has outlived the settings, until the server stops. */
export function runRetention(platform: Platform, driver: Driver): void {
  const { settings, exclusively } = platform;
  const tenths = RULES.map(({ keep }) => msOf(settings[keep]) / 10 || Infinity);
  const everyMs = Math.max(EVERY_MS.least, Math.min(EVERY_MS.most, ...tenths));
  repeat(platform, 'removing old logs and events', everyMs, () =>
    exclusively('retention', () => removeOldRows(platform)),
  );
  repeat(platform, 'removing unused programs', EVERY_MS.most, driver.host.prune);
}
