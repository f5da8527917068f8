import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { TLSSocket } from 'node:tls';
import { SandpenError } from '../../../api/errors.js';
import type { Settings } from '../../../api/settings.js';

const COOKIE = 'sandpen-console';
const TOKEN = /^Bearer spc_(\w+)$/;

export const asToken = (secret: string): string => `spc_${secret}`;

export function tokenIn({ authorization = '' }: IncomingHttpHeaders): string | undefined {
  return TOKEN.exec(authorization)?.[1];
}

/** Every cookie that could be the console's. A page under the same domain can add one, which must not hide the real one. */
export function cookiesIn({ cookie = '' }: IncomingHttpHeaders): string[] {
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
