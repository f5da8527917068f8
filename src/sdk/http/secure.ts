import { X509Certificate } from 'node:crypto';
import type { ClientRequest } from 'node:http';
import { request } from 'node:https';
import { hasCode } from '../../api/errors.js';
import { Broken } from '../failures.js';
import { type Body, CONNECT_TIMEOUT_MS, drained, type Exchange, isStream } from './exchange.js';

function pinTo(certificate: string): object {
  const checkServerIdentity = (_: string, { raw }: { raw: Buffer }) =>
    raw.equals(new X509Certificate(certificate).raw) ? undefined : new Error('its certificate is not the one expected');
  return { ca: certificate, allowPartialTrustChain: true, checkServerIdentity };
}

/** HTTPS goes through Node's global agent, so that a program's proxy and its other TLS settings apply. */
export const exchangeSecurely: Exchange = (url, { method, headers, body, signal, certificate }) =>
  new Promise((resolve, reject) => {
    const outgoing = request(url, { ...(certificate && pinTo(certificate)), method, headers, signal });
    let delivered = false;
    onceConnected(outgoing, () => {
      delivered = true;
    });
    outgoing.on('response', (incoming) => {
      incoming.on('end', () => outgoing.writableEnded || outgoing.destroy());
      resolve({
        status: incoming.statusCode ?? 0,
        body: incoming,
        trailer: (name) => incoming.trailers[name],
        unref: () => incoming.socket?.unref(),
      });
    });
    outgoing.on('error', (error) => {
      const speaksHttp = !hasCode(error, 'HPE_INVALID_CONSTANT');
      reject(signal?.aborted ? signal.reason : new Broken(url.origin, error, delivered && speaksHttp));
    });
    writeBody(body, outgoing).catch((error) => {
      reject(error);
      outgoing.destroy();
    });
  });

function onceConnected(outgoing: ClientRequest, listener: () => void): void {
  outgoing.on('socket', (socket) => {
    if (!socket.connecting) return listener();
    const timer = setTimeout(() => outgoing.destroy(new Error('it does not answer')), CONNECT_TIMEOUT_MS).unref();
    socket.once('secureConnect', () => {
      clearTimeout(timer);
      listener();
    });
  });
}

/** Rejects only if reading the body fails. A connection error comes as the request's `error` event. */
async function writeBody(body: Body | undefined, outgoing: ClientRequest): Promise<void> {
  if (!isStream(body)) {
    outgoing.end(body);
    return;
  }
  outgoing.flushHeaders();
  for await (const chunk of body) {
    if (outgoing.destroyed) return;
    if (!outgoing.write(chunk)) await drained(outgoing);
  }
  outgoing.end();
}
