import type { AuditEntry } from '../../api/access.js';
import type { Page, PageQuery } from '../../api/fields.js';
import type { Actor } from './calls.js';
import { type Clock, timeOf } from './core.js';
import { fetchPage } from './database/paging.js';
import type { Database } from './database/schema.js';
import { newId } from './util/ids.js';

export type Audit = (db: Database, actor: Actor, action: string, subject: string, details?: object) => Promise<void>;

export function createAudit(clock: Clock): Audit {
  return async (db, { org_id, key_id }, action, subject, details = {}) => {
    const entry = { id: newId('audit'), org_id, time: clock.now(), key_id, action, subject };
    await db
      .insertInto('audit')
      .values({ ...entry, details: JSON.stringify(details) })
      .execute();
  };
}

export function listAudit(
  db: Database,
  org_id: string,
  { subject, key_id, ...page }: PageQuery & { subject?: string; key_id?: string },
): Promise<Page<AuditEntry>> {
  const query = db
    .selectFrom('audit')
    .select(['id', 'time', 'key_id', 'action', 'subject', 'details'])
    .where((row) => row.and({ org_id, subject, key_id }));
  return fetchPage(query, page, (row) => ({ ...row, time: timeOf(row.time), details: JSON.parse(row.details) }));
}
