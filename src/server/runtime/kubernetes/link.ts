import { KeyObject, webcrypto } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { connect, createSecureContext, createServer, type SecureContext, type TLSSocket } from 'node:tls';
import { LINK_NAME, POD_PORT } from '../../../protocol/pod.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
/** TCP keepalive, since a node that dies does not close its connections. */
const KEEP_ALIVE_MS = 15_000;
const HANDSHAKE_MS = 10_000;

/** The server's own CA. All replicas have the same, so a guest may reach any of them. */
export interface Authority {
  certificate(): Promise<string>;
  contextFor(host: string): Promise<SecureContext>;
}

/** A key and certificate for one start of one pod. The certificate is pinned, so it needs no expiry. */
export async function newIdentity(): Promise<{ key: string; cert: string }> {
  await import('reflect-metadata');
  const x509 = await import('@peculiar/x509');
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned(
    {
      name: `CN=${LINK_NAME}`,
      notBefore: new Date(0),
      notAfter: new Date('9999-12-31'),
      keys,
      signingAlgorithm: ALGORITHM,
      extensions: [new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: LINK_NAME }])],
    },
    webcrypto as Parameters<typeof x509.cryptoProvider.set>[1],
  );
  const key = KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
  return { key, cert: certificate.toString('pem') };
}

export interface Peer {
  host: string;
  /** The pinned certificate. The address alone proves nothing, since another pod may have it by now. */
  cert: string;
  port?: number;
}

export async function dialPinned({ host, cert, port = POD_PORT }: Peer, ms: number): Promise<TLSSocket> {
  const secureContext = createSecureContext({ ca: cert, minVersion: 'TLSv1.3' });
  // `rejectUnauthorized` is explicit, so that NODE_TLS_REJECT_UNAUTHORIZED=0 cannot send a box's secrets to an impostor.
  const socket = connect({ host, port, servername: LINK_NAME, secureContext, rejectUnauthorized: true });
  socket.on('error', () => {});
  try {
    await once(socket, 'secureConnect', { signal: AbortSignal.timeout(ms) });
    return socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Where guests reach the egress proxy. */
export async function listenForGuests(
  authority: Authority,
  port: number,
  accept: (socket: Socket) => void,
  signal: AbortSignal,
): Promise<void> {
  const server = createServer({
    minVersion: 'TLSv1.3',
    handshakeTimeout: HANDSHAKE_MS,
    SNICallback: (_, done) => authority.contextFor(LINK_NAME).then((context) => done(null, context), done),
  });
  server.on('tlsClientError', (_, socket) => socket.destroy());
  server.on('secureConnection', (socket) => {
    socket.allowHalfOpen = true;
    accept(socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS));
  });
  await once(server.listen({ port, signal, backlog: 4096 }), 'listening');
}
