import type { IncomingHttpHeaders } from 'node:http';
import { type Header, rewrite } from '../../platform/net/headers.js';
import { TICKET_PREFIX } from './tickets.js';

export const SIGN_IN_PATH = '/.sandpen/sign-in';

const COOKIE = 'sandpen-gate';
/** With this prefix, a browser lets no other origin set it. That needs TLS. */
const SECURE_COOKIE = `__Host-${COOKIE}`;

/** A cookie with no name is sent as its value alone, and so could pose as ours. */
const isOurs = (pair: string): boolean => [COOKIE, SECURE_COOKIE].includes(/^[\s=]*([^=\s]*)/.exec(pair)?.[1] ?? '');

export function signInCookie(ticket: string, seconds: number, secure: boolean): string {
  const attributes = `Path=/; Max-Age=${Math.ceil(seconds)}; HttpOnly; SameSite=Lax`;
  return secure ? `${SECURE_COOKIE}=${ticket}; ${attributes}; Secure` : `${COOKIE}=${ticket}; ${attributes}`;
}

/**
 * Whether a browser sent this for a page of the same origin, or to open one. SameSite is not enough: under one
 * domain, all boxes are the same site.
 */
function isOwnRequest(method: string | undefined, headers: IncomingHttpHeaders): boolean {
  const isOwn = (url: string) => URL.canParse(url) && new URL(url).host === headers.host?.toLowerCase();
  const site = headers['sec-fetch-site'];
  if (site)
    return site === 'same-origin' || site === 'none' || (method === 'GET' && headers['sec-fetch-dest'] === 'document');
  if (headers.origin) return isOwn(headers.origin);
  // Without TLS, browsers say less, and a navigation looks like a frame.
  return (
    !headers.referer || isOwn(headers.referer) || (method === 'GET' && headers['upgrade-insecure-requests'] === '1')
  );
}

/** The tickets that a request carries, the most deliberate first. */
export function ticketsIn(method: string | undefined, headers: IncomingHttpHeaders): string[] {
  const explicit = headers['sandpen-ticket'];
  if (explicit !== undefined) return [`${explicit}`];
  const bearer = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  if (bearer?.startsWith(TICKET_PREFIX)) return [bearer];
  const cookies = isOwnRequest(method, headers) ? (headers.cookie ?? '').split(';').filter(isOurs) : [];
  return cookies.slice(0, 8).map((pair) => pair.slice(pair.indexOf('=') + 1).trim());
}

/** The app sees no ticket, wherever it was. */
export function withoutTickets(headers: Header[]): Header[] {
  return rewrite(headers, (name, value) => {
    if (name === 'sandpen-ticket' || (name === 'authorization' && value.includes(` ${TICKET_PREFIX}`)))
      return undefined;
    if (name === 'referer' && value.includes(SIGN_IN_PATH)) return undefined;
    if (name !== 'cookie') return value;
    return (
      value
        .split(';')
        .filter((pair) => !isOurs(pair))
        .join(';')
        .trim() || undefined
    );
  });
}

/** The app's cookies stay with its own origin, and none of them is the gate's. */
export function confineCookies(headers: Header[]): Header[] {
  return rewrite(headers, (name, value) => {
    if (name !== 'set-cookie') return value;
    const [pair = '', ...attributes] = value.split(';');
    return isOurs(pair)
      ? undefined
      : [pair, ...attributes.filter((attribute) => !/^\s*domain\s*(=|$)/i.test(attribute))].join(';');
  });
}
