import { ignore } from '../../contract/errors.js';
import { readIfPresent } from '../../contract/home.js';
import type { Base } from '../events/index.js';
import type { Caller } from '../support/calls.js';
import { writePrivately } from '../support/disk.js';
import { newId, newSecret } from '../support/ids.js';
import { authenticate, storeKey } from './keys.js';

const DEFAULT_ORG = 'default';

/** Whoever can read `keyFile` owns the server. Deleting the file gets a new key at the next start. */
export async function ensureOwner(base: Base, keyFile: string): Promise<Caller> {
  const { db, clock } = base;
  const use = (key: string | undefined) => authenticate(base, `Bearer ${key?.trim()}`);
  const owner = await use(readIfPresent(keyFile)).catch(ignore('unauthorized'));
  if (owner) return owner;

  const { key } = await db.transaction().execute(async (trx) => {
    const { id: org_id } = await trx
      .insertInto('orgs')
      .values({ id: newId('org'), name: DEFAULT_ORG, max_boxes: null, created_at: clock.now() })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ name: DEFAULT_ORG }))
      .returning('id')
      .executeTakeFirstOrThrow();
    const grant = { org_id, name: 'owner', scopes: '["operator"]', secrets: '[]', allow: null, expires_at: null };
    return storeKey(base, trx, null, { id: newId('key'), secret: newSecret() }, grant);
  });
  writePrivately(keyFile, `${key}\n`);
  return use(key);
}
