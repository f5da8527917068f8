import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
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

/** A refresh, not a redirect: after a redirect the request would still count as the outer page's, and be refused. */
const ONWARD = '<!doctype html><meta http-equiv="refresh" content="0; url=/">';

/**
 * Signs a frame in. A frame of another site gets only cookies that are partitioned by that site, which need TLS or a
 * name under localhost. Without either, the frame must be of the same site, and the usual cookie does.
 */
export function signInFrame(response: ServerResponse, step: string, cookie: string, canPartition: boolean): void {
  const partitioned = cookie.replace(/SameSite=Lax.*/, 'SameSite=None; Secure; Partitioned');
  response.writeHead(200, {
    'content-type': 'text/html; charset=utf-8',
    'set-cookie': canPartition ? partitioned : cookie,
    'cache-control': 'no-store',
    // Without TLS, the gate knows a frame's own requests by their referrer. This one holds no ticket.
    'referrer-policy': 'origin',
  });
  response.end(step === 'renew' ? '<!doctype html>' : ONWARD);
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

/** The tickets that a request carries, from the most explicit place that has any. */
export function ticketsIn(method: string | undefined, headers: IncomingHttpHeaders): string[] {
  const explicit = headers['sandpen-ticket'];
  if (explicit !== undefined) return [`${explicit}`];
  const bearer = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  if (bearer?.startsWith(TICKET_PREFIX)) return [bearer];
  const cookies = isOwnRequest(method, headers) ? (headers.cookie ?? '').split(';').filter(isOurs) : [];
  return cookies.slice(0, 8).map((pair) => pair.slice(pair.indexOf('=') + 1).trim());
}

/** Removes tickets from every header that may hold one, so that the app in the box never sees them. */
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

/** Keeps the app from setting a cookie for other boxes' origins, or one with the name of the gate's. */
export function confineCookies(headers: Header[]): Header[] {
  return rewrite(headers, (name, value) => {
    if (name !== 'set-cookie') return value;
    const [pair = '', ...attributes] = value.split(';');
    return isOurs(pair)
      ? undefined
      : [pair, ...attributes.filter((attribute) => !/^\s*domain\s*(=|$)/i.test(attribute))].join(';');
  });
}
