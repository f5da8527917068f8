import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, normalizeHost } from '../../../api/hosts.js';
import { splice } from '../../../protocol/splice.js';
import type { Dialler } from '../../platform/net/dialler.js';
import type { Authority } from './authority.js';
import type { Visit } from './connection.js';
import { deniedFor, headersFor, type Policy, secretsFor } from './policy.js';
import type { Interception } from './requests.js';

const TLS_HANDSHAKE = 0x16;

export interface TunnelParts {
  dialler: Dialler;
  authority: Authority;
  /** Reads HTTP from a connection whose TLS has ended here. */
  serveInside(socket: TLSSocket, visit: Visit, interception: Interception): void;
}

/** Waits for either side to speak, since in some protocols the server goes first. It takes nothing from them. */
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

/** Connects a box to a destination. Only TLS to a host that gets a secret or a header is opened; all else passes untouched. */
export async function tunnel(
  parts: TunnelParts,
  visit: Visit,
  to: Destination,
  onConnected: () => void,
): Promise<void> {
  const { socket: client } = visit;
  const policy = await visit.admit(to);
  const upstream = await visit.dial(to, parts.dialler.connect(to, deniedFor(policy, to)));
  onConnected();
  try {
    await relay(parts, visit, to, policy, upstream);
  } catch (error) {
    // The client now takes every byte for the upstream's, so an error may only close the tunnel.
    client.destroy();
    upstream.destroy();
    throw error;
  }
}

async function relay(
  parts: TunnelParts,
  visit: Visit,
  to: Destination,
  policy: Policy,
  upstream: Socket,
): Promise<void> {
  const { socket: client } = visit;
  const hasAdditions = secretsFor(policy, to).length + headersFor(policy, to).length > 0;
  if (!hasAdditions || !(await opensWithTls(client, upstream))) {
    await visit.log(to);
    splice(client, upstream);
    return;
  }

  const secureContext = await parts.authority.contextFor(to.host);
  if (client.destroyed) return void upstream.destroy();
  client.once('close', () => upstream.destroy());
  const secure = new TLSSocket(client, {
    isServer: true,
    secureContext,
    ALPNProtocols: ['http/1.1', 'http/1.0'],
    SNICallback(name, done) {
      if (normalizeHost(name) === to.host) return done(null, secureContext);
      const message = `Sandpen refused ${to.host}:${to.port}: the TLS name is another host's.`;
      visit
        .refuse(to, new SandpenError('refused', message, 'The name dialled and the TLS name must agree.'))
        .catch(done);
    },
  });
  secure.on('_tlsError', () => secure.destroy());
  parts.serveInside(secure, visit, { to, spare: upstream });
}
