import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, parseDestination } from '../../../api/hosts.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { forward } from '../../platform/net/forward.js';
import { type Header, headersOf, rewrite } from '../../platform/net/headers.js';
import type { ProxyConnection } from './connection.js';
import { inject, setHeaders } from './inject.js';
import { deniedFor, headersFor, secretsFor } from './policy.js';

/** A tunnel whose TLS ends here. `spare` is the connection that was made for it, until a request takes it. */
export interface Interception {
  to: Destination;
  spare: Socket | undefined;
}

/** A front end that serves many names routes by the Host header, and would hand a secret to whichever that names. */
function isAddressedTo(headers: Header[], { host, port }: Destination): boolean {
  const [named, ...more] = headers.filter(([name]) => name.toLowerCase() === 'host');
  const said = named && parseDestination(named[1], port);
  return more.length === 0 && said?.host === host && said.port === port;
}

function parseTarget(target: string): { to: Destination; secure: boolean; origin: string; path: string } {
  const [, origin = '', rest] = /^(https?:\/\/[^/?#\\@]+)([/?].*)?$/is.exec(target) ?? [];
  if (!URL.canParse(origin)) {
    throw new SandpenError(
      'invalid_request',
      "This is Sandpen's egress proxy.",
      'Ask it for a whole http:// URL, or to CONNECT.',
    );
  }
  const url = new URL(origin);
  return {
    to: destinationOf(url),
    secure: url.protocol === 'https:',
    origin,
    path: rest?.startsWith('/') ? rest : `/${rest ?? ''}`,
  };
}

/** Passes on one request: from inside an intercepted tunnel, or one that names its whole URL. */
export async function relayRequest(
  dialler: Dialler,
  connection: ProxyConnection,
  inside: Interception | undefined,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const { url = '' } = request;
  const { to, secure, origin, path } = inside
    ? { to: inside.to, secure: true, origin: '', path: url }
    : parseTarget(url);
  const policy = await connection.admit(to);
  const own = rewrite(headersOf(request.rawHeaders), (name, value) =>
    !inside && name.startsWith('proxy-') ? undefined : value,
  );
  const key = `${secure} ${to.host}:${to.port}`;

  if (!secure) {
    const { connect, viaProxy } = dialler.http(to, deniedFor(policy, to));
    const headers = [...own, ...Object.entries(viaProxy ?? {})];
    const logged = async () => {
      const socket = await connection.dial(to, connect());
      await connection.log(to).catch((error) => {
        socket.destroy();
        throw error;
      });
      return socket;
    };
    return forward(request, response, { key, connect: logged, path: viaProxy ? `${origin}${path}` : path, headers });
  }

  if (!isAddressedTo(own, to) || !/^(\/|\*$)/.test(path)) {
    const message = `Sandpen refused ${to.host}:${to.port}: the request names another host than the connection.`;
    await connection.refuse(
      to,
      new SandpenError('refused', message, 'The name dialled, the TLS name and the Host header must agree.'),
    );
  }
  const { headers, used } = inject(own, secretsFor(policy, to));
  const added = headersFor(policy, to).flatMap(({ reveal }) => Object.entries(reveal()));
  async function connect(): Promise<Socket> {
    const spare = inside?.spare?.readyState === 'open' ? inside.spare : undefined;
    if (inside) inside.spare = undefined;
    return dialler.secure(spare ?? (await connection.dial(to, dialler.connect(to, deniedFor(policy, to)))), to);
  }
  await connection.log({ ...to, secrets: used });
  await forward(request, response, { key, connect, path, headers: setHeaders(headers, added) });
}
