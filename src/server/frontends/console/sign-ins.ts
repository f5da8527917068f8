import type { IncomingHttpHeaders } from 'node:http';
import { SandpenError } from '../../../api/errors.js';
import type { Caller, Identity } from '../../platform/calls.js';
import type { Platform } from '../../platform/index.js';
import { newSecret, sha256 } from '../../platform/util/ids.js';
import { callerOfKey, readKeyRow, refusalOf } from '../../resources/auth/keys.js';
import { asToken, cookiesIn, requireOwnPage, tokenIn } from './browser.js';

const LINK_MS = 10 * 60_000;
const SIGN_IN_MS = 7 * 24 * 3600_000;

const refusal = (problem: string) => new SandpenError('unauthorized', problem, 'Get a new link: sandpen console');

/**
 * A sign-in is two secrets, and a request needs both. No script can read the cookie. No other port or origin can read
 * the token, which the page keeps in its own storage.
 */
export interface SignIns {
  /** Returns when the link, whose code is the identity's secret, expires. */
  invite(caller: Caller, identity: Identity): Promise<number>;
  begin(code: string): Promise<{ token: string; cookie: string; seconds: number }>;
  /** Undefined for a request that does not claim to come from the console. */
  callerOf(headers: IncomingHttpHeaders): Promise<Caller | undefined>;
  end(headers: IncomingHttpHeaders): Promise<void>;
  forgetExpired(): Promise<unknown>;
}

export function createSignIns({ db, clock, audit, settings }: Platform): SignIns {
  async function callerWith(key_id: string): Promise<Caller> {
    const key = await readKeyRow(db, key_id);
    const ended = refusalOf(key, clock.now());
    if (ended) throw refusal(ended.message);
    return callerOfKey(key);
  }

  function find(by: 'link_hash' | 'token_hash', secret: string) {
    const live = db.selectFrom('sign_ins').selectAll().where('expires_at', '>', clock.now());
    return live.where(by, '=', sha256(secret)).executeTakeFirst();
  }

  async function signInOf(headers: IncomingHttpHeaders) {
    requireOwnPage(settings, headers);
    const found = await find('token_hash', tokenIn(headers) ?? '');
    if (found && cookiesIn(headers).some((cookie) => sha256(cookie) === found.cookie_hash)) return found;
    throw refusal('This sign-in has ended.');
  }

  return {
    async invite({ key_id, expires_at }, { id, secret }) {
      const link = { id, key_id, link_hash: sha256(secret) };
      const stored = await db
        .insertInto('sign_ins')
        .values({ ...link, expires_at: Math.min(clock.now() + LINK_MS, expires_at ?? Infinity) })
        .onConflict((conflict) => conflict.column('id').doUpdateSet({ id }))
        .returning('expires_at')
        .executeTakeFirstOrThrow();
      return stored.expires_at;
    },

    async begin(code) {
      const link = await find('link_hash', code);
      if (!link) throw refusal('The link has expired, or is not from this server.');
      const caller = await callerWith(link.key_id);
      const token = newSecret();
      const cookie = newSecret();
      const expires_at = Math.min(clock.now() + SIGN_IN_MS, caller.expires_at ?? Infinity);
      await db.transaction().execute(async (trx) => {
        const won = await trx
          .updateTable('sign_ins')
          .set({ token_hash: sha256(token), cookie_hash: sha256(cookie), expires_at })
          .where('id', '=', link.id)
          .where('token_hash', 'is', null)
          .returning('id')
          .executeTakeFirst();
        if (!won) throw refusal('The link has been used already.');
        await audit(trx, caller, 'console.sign_in', link.id);
      });
      return { token: asToken(token), cookie, seconds: (expires_at - clock.now()) / 1000 };
    },

    callerOf: async (headers) => (tokenIn(headers) ? callerWith((await signInOf(headers)).key_id) : undefined),

    async end(headers) {
      const { id } = await signInOf(headers);
      await db.deleteFrom('sign_ins').where('id', '=', id).execute();
    },

    forgetExpired: () => db.deleteFrom('sign_ins').where('expires_at', '<=', clock.now()).execute(),
  };
}
