import type { AuditEntry } from '../../contract/access.js';
import type { Page, PageQuery } from '../../contract/fields.js';
import { fetchPage } from '../store/paging.js';
import type { Database } from '../store/schema.js';
import type { Actor } from '../support/calls.js';
import { type Clock, timeOf } from '../support/core.js';
import { newId } from '../support/ids.js';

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
