import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, normalizeHost } from '../../../api/hosts.js';
import { splice } from '../../../protocol/splice.js';
import type { Dialler } from '../../platform/net/dialler.js';
import type { Authority } from './authority.js';
import type { ProxyConnection } from './connection.js';
import { deniedFor, headersFor, type Policy, secretsFor } from './policy.js';
import type { Interception } from './requests.js';

const TLS_HANDSHAKE = 0x16;

export interface TunnelParts {
  dialler: Dialler;
  authority: Authority;
  /** Reads HTTP from a connection whose TLS has ended here. */
  serveInside(socket: TLSSocket, connection: ProxyConnection, interception: Interception): void;
}

/** Waits for either side to speak, since in some protocols the server goes first. It consumes no bytes. */
function opensWithTls(client: Socket, upstream: Socket): Promise<boolean> {
  return new Promise((resolve) => {
    function look(this: Socket): void {
      const chunk: Buffer | null = this.destroyed ? null : this.read();
      for (const socket of [client, upstream]) socket.off('readable', look).off('close', look);
      if (chunk) this.unshift(chunk);
      resolve(this === client && chunk?.[0] === TLS_HANDSHAKE);
    }
    if (client.destroyed || upstream.destroyed) return resolve(false);
    for (const socket of [client, upstream]) socket.on('readable', look).on('close', look);
  });
}

/** Connects a box to a destination. TLS is intercepted only for a host that gets a secret or a header. */
export async function tunnel(
  parts: TunnelParts,
  connection: ProxyConnection,
  to: Destination,
  onConnected: () => void,
): Promise<void> {
  const { socket: client } = connection;
  const policy = await connection.admit(to);
  const upstream = await connection.dial(to, parts.dialler.connect(to, deniedFor(policy, to)));
  onConnected();
  try {
    await relay(parts, connection, to, policy, upstream);
  } catch (error) {
    // The client would read an error's text as the upstream's data, so all that we can do is close the tunnel.
    client.destroy();
    upstream.destroy();
    throw error;
  }
}

async function relay(
  parts: TunnelParts,
  connection: ProxyConnection,
  to: Destination,
  policy: Policy,
  upstream: Socket,
): Promise<void> {
  const { socket: client } = connection;
  const hasAdditions = secretsFor(policy, to).length + headersFor(policy, to).length > 0;
  if (!hasAdditions || !(await opensWithTls(client, upstream))) {
    await connection.log(to);
    splice(client, upstream);
    return;
  }

  const secureContext = await parts.authority.contextFor(to.host);
  if (client.destroyed) {
    upstream.destroy();
    return;
  }
  client.once('close', () => upstream.destroy());
  const secure = new TLSSocket(client, {
    isServer: true,
    secureContext,
    ALPNProtocols: ['http/1.1', 'http/1.0'],
    SNICallback(name, done) {
      if (normalizeHost(name) === to.host) return done(null, secureContext);
      const message = `Sandpen refused ${to.host}:${to.port}: the TLS name is another host's.`;
      connection
        .refuse(to, new SandpenError('refused', message, 'The name dialled and the TLS name must agree.'))
        .catch(done);
    },
  });
  secure.on('_tlsError', () => secure.destroy());
  parts.serveInside(secure, connection, { to, spare: upstream });
}
