import { ignore, SandpenError } from '../../contract/errors.js';
import { readIfPresent } from '../../contract/home.js';
import type { Base } from '../events/index.js';
import type { Caller } from '../support/calls.js';
import { writePrivately } from '../support/disk.js';
import { newId, newSecret, sha256 } from '../support/ids.js';
import { authenticate, KEY_PREFIX, storeKey } from './keys.js';

const DEFAULT_ORG = 'default';

export const OWNER_KEY = 'owner.key';

export function newOwnerKey(): string {
  return `${KEY_PREFIX}${newSecret()}`;
}

function register(base: Base, key: string): Promise<void> {
  const secret = key.slice(KEY_PREFIX.length);
  return base.db.transaction().execute(async (trx) => {
    // This write also makes servers that start together take turns.
    const { id: org_id } = await trx
      .insertInto('orgs')
      .values({ id: newId('org'), name: DEFAULT_ORG, created_at: base.clock.now() })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ name: DEFAULT_ORG }))
      .returning('id')
      .executeTakeFirstOrThrow();
    if (await trx.selectFrom('keys').select('id').where('hash', '=', sha256(secret)).executeTakeFirst()) return;
    const grant = { org_id, name: 'owner', scopes: '["operator"]', secrets: '[]', allow: null, expires_at: null };
    await storeKey(base, trx, null, { id: newId('key'), secret }, grant);
  });
}

/**
 * Whoever can read `keyFile` owns the server. Deleting the file gets a new key at the next start, unless the
 * operator has `given` one.
 */
export async function ensureOwner(base: Base, keyFile: string, given?: string): Promise<Caller> {
  const use = (key: string | undefined) => authenticate(base, `Bearer ${key?.trim()}`).catch(ignore('unauthorized'));
  const refuse = (problem: string) =>
    new SandpenError(
      'setup_failed',
      `The ${OWNER_KEY} in --keys-dir ${problem}.`,
      'Delete it, and make another: sandpen server keys DIR',
    );
  const kept = given === undefined && (await use(readIfPresent(keyFile)));
  if (kept) return kept;
  const key = given ?? newOwnerKey();
  if (!new RegExp(`^${KEY_PREFIX}[\\w-]{32,}$`).test(key)) throw refuse('is not a key');
  await register(base, key);
  const owner = await use(key);
  if (!owner) throw refuse('was revoked');
  writePrivately(keyFile, `${key}\n`);
  return owner;
}
