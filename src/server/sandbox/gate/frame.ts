import type { ServerResponse } from 'node:http';

/** After a redirect, the request for the app would still be the outer page's, which the gate refuses. */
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
