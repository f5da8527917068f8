import { sql } from 'kysely';
import type { AuditEntry } from '../../api/access.js';
import type { Page } from '../../api/fields.js';
import type { Output } from '../../api/routes.js';
import { type Actor, theServer } from './calls.js';
import { type Core, timeOf } from './core.js';
import { afterTransaction } from './database/after-commit.js';
import type { AuditRow } from './database/event-tables.js';
import { fetchPage, holds } from './database/paging.js';
import { isPostgres } from './database/postgres.js';
import { prepare } from './database/prepared.js';
import type { Database } from './database/schema.js';
import type { Notifier } from './notifier.js';
import { newId } from './util/ids.js';

export type Audit = (db: Database, actor: Actor, action: string, subject: string, details?: object) => Promise<void>;

/** Notified a moment after the org has had new events. */
export const eventsTopic = (org_id: string): string => `events:${org_id}`;

/** Entries that come within this time share one notification, which on PostgreSQL is a query. */
const NOTIFY_MS = 50;

/** These are events alone. Nobody did them, so the audit trail leaves them out. */
const OUTCOMES = [
  'box.start',
  'exec.end',
  'egress.refuse',
  'checkpoint.create',
  'context.start',
  'session.state',
  'terminal.status',
  'run.begin',
  'run.end',
  'build.end',
];

/** The clocks of several servers may differ by more than the time between a cause and its effect. */
const DATABASE_CLOCK = sql<number>`cast(extract(epoch from clock_timestamp()) * 1000000 as bigint)`;

const insertEntry = prepare((db, entry: Omit<AuditRow, 'seq'>) =>
  db.insertInto('audit').values({ ...entry, ...(isPostgres(db) && { written_at: DATABASE_CLOCK }) }),
);

export function createAudit({ db: root, clock }: Pick<Core, 'db' | 'clock'>, notifier: Notifier): Audit {
  const untold = new Set<string>();
  let written_at = 0;

  function tellSoon(org_id: string): void {
    if (untold.size === 0) setTimeout(tell, NOTIFY_MS).unref();
    untold.add(eventsTopic(org_id));
  }

  function tell(): void {
    notifier.notify(root, ...untold);
    untold.clear();
  }

  return async (db, { org_id, key_id, internal }, action, subject, details = {}) => {
    const time = clock.now();
    written_at = Math.max(written_at, time * 1000);
    await insertEntry.run(db, {
      id: newId('audit'),
      org_id,
      time,
      key_id,
      action,
      subject,
      details: JSON.stringify({ internal, ...details }),
      written_at,
    });
    await afterTransaction(db, () => tellSoon(org_id));
  };
}

/** The mark comes first in an entry's details, so that nothing which a caller chose can pose as it. */
const INTERNAL = '{"internal":true%';

const findInternal = prepare((db, asked: Pick<AuditRow, 'org_id' | 'subject' | 'action'>) =>
  db
    .selectFrom('audit')
    .select('id')
    .where('org_id', '=', asked.org_id)
    .where('subject', '=', asked.subject)
    .where('action', '=', asked.action)
    // SQLite would compile the statement again at each use, if the pattern were a parameter.
    .where('details', 'like', sql.lit(INTERNAL)),
);

/** The actor of an outcome. It is internal if the entry that asked for it is. */
export async function serverAfter(db: Database, org_id: string, action: string, subject: string): Promise<Actor> {
  const isInternal = await findInternal.first(db, { org_id, action, subject });
  return { ...theServer({ org_id }), ...(isInternal && { internal: true }) };
}

export function listAudit(
  db: Database,
  org_id: string,
  { subject, key_id, action, internal, ...page }: Output<'GET /v1/audit', 'query'>,
): Promise<Page<AuditEntry>> {
  const query = db
    .selectFrom('audit')
    .select(['id', 'time', 'key_id', 'action', 'subject', 'details'])
    .select((row) => row.selectFrom('keys').select('name').whereRef('keys.id', '=', 'audit.key_id').as('key_name'))
    .where((row) => row.and({ org_id, subject, key_id }))
    .where('action', 'not in', OUTCOMES)
    .where(holds('action', action))
    .$if(!internal, (all) => all.where('details', 'not like', INTERNAL));
  return fetchPage(query, page, (row) => ({ ...row, time: timeOf(row.time), details: JSON.parse(row.details) }));
}
