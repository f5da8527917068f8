import type { AuditEntry } from '../../api/access.js';
import type { Page, PageQuery } from '../../api/fields.js';
import type { Actor } from './calls.js';
import { type Clock, timeOf } from './core.js';
import { fetchPage } from './database/paging.js';
import { prepare } from './database/prepared.js';
import type { Database, Tables } from './database/schema.js';
import { newId } from './util/ids.js';

export type Audit = (db: Database, actor: Actor, action: string, subject: string, details?: object) => Promise<void>;

const insertEntry = prepare((db, entry: Tables['audit']) => db.insertInto('audit').values(entry));

export function createAudit(clock: Clock): Audit {
  return async (db, { org_id, key_id }, action, subject, details = {}) => {
    const time = clock.now();
    await insertEntry.run(db, {
      id: newId('audit'),
      org_id,
      time,
      key_id,
      action,
      subject,
      details: JSON.stringify(details),
    });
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
