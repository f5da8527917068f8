import { ignore, SandpenError } from '../../../api/errors.js';
import { readIfPresent } from '../../../api/home.js';
import type { Caller } from '../../platform/calls.js';
import type { Platform } from '../../platform/index.js';
import { writePrivately } from '../../platform/util/files.js';
import { newId, newSecret, sha256 } from '../../platform/util/ids.js';
import { authenticate, KEY_PREFIX, storeKey } from './keys.js';

const DEFAULT_ORG = 'default';

export const OWNER_KEY = 'owner.key';

export function newOwnerKey(): string {
  return `${KEY_PREFIX}${newSecret()}`;
}

function register(platform: Platform, key: string): Promise<void> {
  const secret = key.slice(KEY_PREFIX.length);
  return platform.db.transaction().execute(async (trx) => {
    // This write also locks the org's row, so servers that start together do not race to store the key.
    const { id: org_id } = await trx
      .insertInto('orgs')
      .values({ id: newId('org'), name: DEFAULT_ORG, created_at: platform.clock.now() })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ name: DEFAULT_ORG }))
      .returning('id')
      .executeTakeFirstOrThrow();
    if (await trx.selectFrom('keys').select('id').where('hash', '=', sha256(secret)).executeTakeFirst()) return;
    const grant = { org_id, name: 'owner', scopes: '["operator"]', secrets: '[]', allow: null, expires_at: null };
    await storeKey(platform, trx, null, { id: newId('key'), secret }, grant);
  });
}

/**
 * Whoever can read `keyFile` owns the server. Deleting the file gets a new key at the next start, unless the
 * operator has `given` one.
 */
export async function ensureOwner(platform: Platform, keyFile: string, given?: string): Promise<Caller> {
  const use = (key: string | undefined) =>
    authenticate(platform, `Bearer ${key?.trim()}`).catch(ignore('unauthorized'));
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
  await register(platform, key);
  const owner = await use(key);
  if (!owner) throw refuse('was revoked');
  writePrivately(keyFile, `${key}\n`);
  return owner;
}
