import type { NewKey } from '../../../api/access.js';
import { SandpenError } from '../../../api/errors.js';
import type { Caller, Identity } from '../../platform/calls.js';
import type { TokenRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { sha256 } from '../../platform/util/ids.js';
import { type Grant, readKeyRow, refusalOf, rightsOf, storeKey, TOKEN_PREFIX } from './keys.js';

export function storeToken(
  { db, clock, audit }: Platform,
  caller: Caller,
  { id, secret }: Identity,
  grant: Grant & { expires_at: number },
): Promise<TokenRow> {
  return db.transaction().execute(async (trx) => {
    const created = await trx
      .insertInto('tokens')
      .values({ ...grant, id, hash: sha256(secret), created_by: caller.key_id, created_at: clock.now(), key_id: null })
      .onConflict((conflict) => conflict.doNothing())
      .returningAll()
      .executeTakeFirst();
    if (!created) return trx.selectFrom('tokens').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
    await audit(trx, { ...caller, org_id: grant.org_id }, 'token.create', id, rightsOf(grant));
    return created;
  });
}

function refusal(problem: string): SandpenError {
  const hint = 'Ask an admin for a new one: sandpen token create';
  return new SandpenError('unauthorized', `The bootstrap token ${problem}.`, hint);
}

/** Only a retry of the request that spent a token, which `identify` recognises, can see its key again. */
export async function spendToken(platform: Platform, text: string, identify: () => Promise<Identity>): Promise<NewKey> {
  const { db, clock, audit } = platform;
  const hash = text.startsWith(TOKEN_PREFIX) ? sha256(text.slice(TOKEN_PREFIX.length)) : '';
  const token = await db.selectFrom('tokens').selectAll().where('hash', '=', hash).executeTakeFirst();
  if (!token) throw refusal('is not known to this server');
  if (token.expires_at <= clock.now()) throw refusal(token.key_id ? 'has been used already' : 'has expired');
  const maker = await readKeyRow(db, token.created_by);
  if (refusalOf(maker, clock.now())) throw refusal('was made by a key that no longer works');

  const identity = await identify();
  return db.transaction().execute(async (trx) => {
    const won = await trx
      .updateTable('tokens')
      .set({ key_id: identity.id })
      .where('id', '=', token.id)
      .where((row) => row.or([row('key_id', 'is', null), row('key_id', '=', identity.id)]))
      .returning('id')
      .executeTakeFirst();
    if (!won) throw refusal('has been used already');
    if (!token.key_id) await audit(trx, { org_id: token.org_id, key_id: identity.id }, 'token.spend', token.id);
    return storeKey(platform, trx, maker.id, identity, { ...token, expires_at: maker.expires_at });
  });
}
