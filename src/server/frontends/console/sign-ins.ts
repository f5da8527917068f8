import { createHmac } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { TLSSocket } from 'node:tls';
import type { DraftsSecret } from '../../../api/console-paths.js';
import { SandpenError } from '../../../api/errors.js';
import type { Settings } from '../../../api/settings.js';
import type { Caller, Identity } from '../../platform/calls.js';
import type { Platform } from '../../platform/index.js';
import { createWatchlist, type Watchlist } from '../../platform/net/watchlist.js';
import { newSecret, sha256 } from '../../platform/util/ids.js';
import { callerOfKey, readKeyRow, refusalOf } from '../../resources/auth/keys.js';

const LINK_MS = 10 * 60_000;
const SIGN_IN_MS = 7 * 24 * 3600_000;

const COOKIE = 'sandpen-console';
const TOKEN = /^Bearer spc_(\w+)$/;

const asToken = (secret: string): string => `spc_${secret}`;

function tokenIn({ authorization = '' }: IncomingHttpHeaders): string | undefined {
  return TOKEN.exec(authorization)?.[1];
}

/** Every cookie that could be the console's. A page under the same domain can add one, which must not hide the real one. */
function cookiesIn({ cookie = '' }: IncomingHttpHeaders): string[] {
  const pairs = cookie.split(';').map((pair) => pair.trim().split('='));
  return pairs.flatMap(([name, value]) => (name?.includes(COOKIE) && value ? [value] : []));
}

/** Cookies ignore ports, so the name has the port in it: two servers on one machine would sign each other out. */
export function cookieFor({ headers, socket }: IncomingMessage, secret: string, seconds: number): string {
  const origin = URL.canParse(headers.origin ?? '') ? new URL(headers.origin ?? '') : undefined;
  const cookie = `${COOKIE}${origin?.port ?? ''}=${secret}; Path=/; Max-Age=${Math.ceil(seconds)}; HttpOnly; SameSite=Strict`;
  return origin?.protocol === 'https:' || socket instanceof TLSSocket ? `__Host-${cookie}; Secure` : cookie;
}

/** SameSite is not enough: another port, and a box's preview under the same domain, are the same site. */
export function requireOwnPage({ 'public-url': publicUrl }: Settings, headers: IncomingHttpHeaders): void {
  const { origin, host, 'sec-fetch-site': site } = headers;
  const isOwn = (url: string) =>
    URL.canParse(url) &&
    (new URL(url).host === host?.toLowerCase() || (publicUrl && url === new URL(publicUrl).origin));
  // Without TLS, browsers send only the origin, and not even that for a GET of their own.
  if (site ? site === 'same-origin' : origin === undefined || isOwn(origin)) return;
  const hint = 'From elsewhere, use a key: sandpen key create';
  throw new SandpenError('forbidden', "A sign-in works only from the console's own pages.", hint);
}

const refusal = (problem: string) => new SandpenError('unauthorized', problem, 'Get a new link: sandpen console');

const signInTopic = (token: string): string => `sign-in:${sha256(token)}`;

export type SignIns = ReturnType<typeof createSignIns>;

/**
 * A sign-in is two secrets, and a request needs both. No script can read the cookie. No other port or origin can read
 * the token, which the page keeps in its own storage.
 */
export function createSignIns(platform: Platform) {
  const { db, clock, audit, notifier, settings } = platform;

  const streams = createWatchlist(platform, {
    name: 'checking the sign-in of open streams',
    topics: (token) => [signInTopic(token)],
    check: async (token) => (await find('token_hash', token))?.expires_at ?? refusal('This sign-in has ended.'),
  });

  async function liveKey(key_id: string) {
    const key = await readKeyRow(db, key_id);
    const ended = refusalOf(key, clock.now());
    if (ended) throw refusal(ended.message);
    return key;
  }

  const callerWith = async (key_id: string): Promise<Caller> => callerOfKey(await liveKey(key_id));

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
    /** Returns when the link, whose code is the identity's secret, expires. */
    async invite({ key_id, expires_at }: Caller, { id, secret }: Identity): Promise<number> {
      const link = { id, key_id, link_hash: sha256(secret) };
      const stored = await db
        .insertInto('sign_ins')
        .values({ ...link, expires_at: Math.min(clock.now() + LINK_MS, expires_at ?? Infinity) })
        .onConflict((conflict) => conflict.column('id').doUpdateSet({ id }))
        .returning('expires_at')
        .executeTakeFirstOrThrow();
      return stored.expires_at;
    },

    async begin(code: string) {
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

    /** Undefined for a request that does not claim to come from the console. */
    callerOf: async (headers: IncomingHttpHeaders) =>
      tokenIn(headers) ? callerWith((await signInOf(headers)).key_id) : undefined,

    /** It comes from the key's hash, so it is the same at every sign-in, and outlives a change of the master key. */
    async draftsSecret(headers: IncomingHttpHeaders): Promise<DraftsSecret> {
      const { id, hash } = await liveKey((await signInOf(headers)).key_id);
      return { key_id: id, secret: createHmac('sha256', hash).update('console drafts').digest('base64url') };
    },

    /** Ends the request when its sign-in does. Returns how to stop watching. */
    watch(headers: IncomingHttpHeaders, request: Parameters<Watchlist['watch']>[1]): (() => void) | undefined {
      const token = tokenIn(headers);
      return token ? streams.watch(token, request) : undefined;
    },

    async end(headers: IncomingHttpHeaders) {
      const { id } = await signInOf(headers);
      await db.deleteFrom('sign_ins').where('id', '=', id).execute();
      await notifier.notify(db, signInTopic(tokenIn(headers) ?? ''));
    },

    forgetExpired: () => db.deleteFrom('sign_ins').where('expires_at', '<=', clock.now()).execute(),
  };
}
