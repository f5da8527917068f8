import type { Org } from '../../../api/access.js';
import type { Enforced } from '../../../api/boxes.js';
import { SandpenError } from '../../../api/errors.js';
import { covers } from '../../../api/scopes.js';
import type { Caller } from '../../platform/calls.js';
import { timeOf } from '../../platform/core.js';
import type { Database, OrgRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';

export function presentOrg(row: OrgRow): Org {
  return { ...row, created_at: timeOf(row.created_at) };
}

/** With no `ref`, the caller's own. Only an operator can see another. */
export async function findOrg(db: Database, caller: Caller, ref = caller.org_id): Promise<OrgRow> {
  const org = await db
    .selectFrom('orgs')
    .selectAll()
    .where((row) => row.or({ id: ref, name: ref }))
    .executeTakeFirst();
  if (org && (org.id === caller.org_id || covers(caller.scopes, 'operator'))) return org;
  throw new SandpenError('not_found', `There is no org ${JSON.stringify(ref)}.`, 'See the orgs: sandpen org list');
}

export function createOrg(
  { db, clock, audit }: Platform,
  caller: Caller,
  org: Omit<OrgRow, 'created_at'>,
): Promise<OrgRow> {
  return db.transaction().execute(async (trx) => {
    const created = await trx
      .insertInto('orgs')
      .values({ ...org, created_at: clock.now() })
      .onConflict((conflict) => conflict.doNothing())
      .returningAll()
      .executeTakeFirst();
    if (created) await audit(trx, { ...caller, org_id: org.id }, 'org.create', org.id, { name: org.name });
    const row = created ?? (await findOrg(trx, caller, org.name));
    if (row.id !== org.id) throw new SandpenError('already_exists', `There already is an org named ${org.name}.`);
    return row;
  });
}

type Quotas = Partial<Pick<OrgRow, 'max_boxes' | 'max_memory' | 'max_disk'>>;

/** A cap counts the limits of boxes, so it means nothing where the host cannot enforce those. */
export function requireEnforceable(quotas: Quotas, enforced: Enforced): void {
  for (const kind of ['memory', 'disk'] as const) {
    if (typeof quotas[`max_${kind}`] !== 'number' || enforced[kind]) continue;
    const hint = `Leave --max-${kind} out, or see what the host lacks: sandpen doctor`;
    const message = `This host cannot enforce a limit on a box's ${kind}, nor so on an org's.`;
    throw new SandpenError('unsupported', message, hint);
  }
}

/** Quotas that are left out stay as they are. */
export function setQuotas({ db, audit }: Platform, caller: Caller, ref: string, quotas: Quotas): Promise<OrgRow> {
  return db.transaction().execute(async (trx) => {
    const org = await findOrg(trx, caller, ref);
    await trx.updateTable('orgs').set(quotas).where('id', '=', org.id).execute();
    await audit(trx, { ...caller, org_id: org.id }, 'org.set', org.id, quotas);
    return { ...org, ...quotas };
  });
}
