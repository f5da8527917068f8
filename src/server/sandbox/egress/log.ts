import type { SandpenError } from '../../../api/errors.js';
import type { Page, PageQuery } from '../../../api/fields.js';
import { LIMITS } from '../../../api/limits.js';
import type { EgressEntry } from '../../../api/network.js';
import { timeOf } from '../../platform/core.js';
import { fetchPage } from '../../platform/database/paging.js';
import type { Database } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { newId } from '../../platform/util/ids.js';

export interface Attempt {
  host: string;
  port?: number;
  refusal?: SandpenError;
  secrets?: string[];
}

/** The log keeps only hosts and ports, since a path or a header could hold a secret. */
export function logAttempt(
  { db, bus, clock }: Pick<Platform, 'db' | 'bus' | 'clock'>,
  box_id: string,
  { host, port, refusal, secrets = [] }: Attempt,
): Promise<void> {
  const id = newId('egress');
  const now = clock.now();
  const reason = refusal?.message.replace(/^.*?: |\.$/g, '') ?? '';
  return db.transaction().execute(async (trx) => {
    const entry = await trx
      .insertInto('egress')
      .values({
        id,
        box_id,
        host,
        port: port ?? 0,
        reason,
        secrets: JSON.stringify(secrets),
        count: 1,
        first_at: now,
        last_at: now,
      })
      .onConflict((conflict) =>
        conflict
          .columns(['box_id', 'host', 'port', 'reason', 'secrets'])
          .doUpdateSet((row) => ({ id, last_at: now, count: row('egress.count', '+', 1) })),
      )
      .returning('count')
      .executeTakeFirstOrThrow();
    if (entry.count === 1) await trim(trx, box_id, refusal ? '<>' : '=');
    if (!refusal) return;
    const { message, hint } = refusal;
    await bus.announce(trx, 'egress.refused', { box_id, refusal: { host, port: port ?? null, message, hint } });
  });
}

/** Refusals are trimmed separately, so that a flood of them cannot push out the record of what got through. */
async function trim(trx: Database, box_id: string, isRefusal: '=' | '<>'): Promise<void> {
  const alike = trx.selectFrom('egress').select('id').where('box_id', '=', box_id).where('reason', isRefusal, '');
  const oldestKept = alike
    .orderBy('id', 'desc')
    .limit(1)
    .offset(LIMITS.egressEntries - 1);
  await trx
    .deleteFrom('egress')
    .where('box_id', '=', box_id)
    .where('reason', isRefusal, '')
    .where('id', '<', oldestKept)
    .execute();
}

export function listAttempts(db: Database, box_id: string, page: PageQuery): Promise<Page<EgressEntry>> {
  return fetchPage(db.selectFrom('egress').selectAll().where('box_id', '=', box_id), page, (row) => ({
    id: row.id,
    host: row.host,
    port: row.port || null,
    allowed: row.reason === '',
    reason: row.reason || null,
    secrets: JSON.parse(row.secrets),
    count: row.count,
    first_at: timeOf(row.first_at),
    last_at: timeOf(row.last_at),
  }));
}
