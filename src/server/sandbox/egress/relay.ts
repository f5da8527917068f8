import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { SandpenError } from '../../../api/errors.js';
import { type Destination, parseDestination, ruleFor } from '../../../api/hosts.js';
import { singleQuote } from '../../../api/shell-words.js';
import { type Dialler, destinationOf } from '../../platform/net/dialler.js';
import { forward } from '../../platform/net/forward.js';
import type { Http2Request } from '../../platform/net/forward-http2.js';
import { type Header, headersOf, rewrite } from '../../platform/net/headers.js';
import { attemptOf, type ProxyConnection } from './connection.js';
import type { Peers } from './peers.js';
import {
  deniedFor,
  hasRequestRules,
  headersFor,
  inject,
  refusalOf,
  ruleForRequest,
  secretsFor,
  setHeaders,
} from './policy.js';
import { readRequest, withoutMethodField } from './request.js';

/** A tunnel whose requests are read here. `spare` is the connection that was made for it, until a request takes it. */
export interface Interception {
  to: Destination;
  /** Its TLS ends here. */
  secure: boolean;
  spare: Socket | undefined;
  /** The spare, if it has begun TLS with the host already. */
  secured?: Socket;
}

/** A front end that serves many names routes by the Host header, and would hand a secret to whichever that names. */
function isAddressedTo(headers: Header[], { host, port }: Destination): boolean {
  const named = ['host', ':authority'].map((wanted) => headers.filter(([name]) => name.toLowerCase() === wanted));
  const said = named.flat().map(([, value]) => parseDestination(value, port));
  const isOnce = said.length > 0 && named.every(({ length }) => length <= 1);
  return isOnce && said.every((each) => each?.host === host && each.port === port);
}

function parseTarget(target: string): { to: Destination; secure: boolean; origin: string; path: string } {
  const [, origin = '', rest] = /^(https?:\/\/[^/?#\\@]+)([/?].*)?$/is.exec(target) ?? [];
  if (!URL.canParse(origin)) {
    const hint = 'Ask it for a whole http:// URL, or to CONNECT.';
    throw new SandpenError('invalid_request', "This is Sandpen's egress proxy.", hint);
  }
  const url = new URL(origin);
  return {
    to: destinationOf(url),
    secure: url.protocol === 'https:',
    origin,
    path: rest?.startsWith('/') ? rest : `/${rest ?? ''}`,
  };
}

/** A request in any version of HTTP. */
interface Incoming {
  to: Destination;
  secure: boolean;
  method: string;
  path: string;
  headers: Header[];
  body: Readable;
  /** It closes when the exchange is over. */
  carrier: NodeJS.EventEmitter;
}

/** Checks a request against the box's rules, and returns what may be sent for it. */
async function admitRequest(connection: ProxyConnection, incoming: Incoming) {
  const { to, secure, method, path, headers: own } = incoming;
  const asked = readRequest(method, path, own);
  const policy = await connection.admitUse(to, asked, incoming.carrier);
  const attempt = attemptOf(policy, to, asked);
  const isRead = hasRequestRules(policy, to);
  if ((secure || isRead) && (!isAddressedTo(own, to) || !/^(\/|\*$)/.test(path))) {
    const message = `Sandpen refused ${to.host}:${to.port}: the request names another host than the connection.`;
    const hint = 'The name dialled, the TLS name and the Host header must agree.';
    await connection.refuse(attempt, new SandpenError('refused', message, hint));
  }

  const secrets = secure ? secretsFor(policy, to, asked) : [];
  const sets = secure ? headersFor(policy, to, asked) : [];
  const { headers, used } = inject(own, secrets);
  const added = sets.flatMap(({ reveal }) => Object.entries(reveal()));

  // A form can name another method. That matters only if the method is what allowed the request, or its credentials.
  const overridden = { ...asked, method: undefined, fetches: undefined };
  const granted = (request: typeof asked) =>
    secure ? secretsFor(policy, to, request).length + headersFor(policy, to, request).length : 0;
  const goesByMethod = () => refusalOf(policy, to, overridden) || granted(overridden) < granted(asked);
  const logged = { ...attempt, secrets: used };
  if (isRead) await connection.log(logged);
  function refuseForm(): Promise<never> {
    const place = `${ruleFor(to)}${asked.path ?? ''}`;
    const message = `Sandpen refused POST ${place}: its body names another method, and its credentials go by method.`;
    const hint = `Bind them to that path with no method: --host ${singleQuote(ruleForRequest(to, overridden))}`;
    return connection.refuseLogged(
      logged,
      refusalOf(policy, to, overridden) ?? new SandpenError('refused', message, hint),
    );
  }
  return {
    /** What is left to log. A request at a host with such rules has been logged. */
    attempt: isRead ? undefined : logged,
    denied: deniedFor(policy, to),
    headers: setHeaders(headers, added),
    body:
      isRead && method === 'POST' && goesByMethod() ? withoutMethodField(incoming.body, own, refuseForm) : undefined,
  };
}

/** Passes on one request: from inside an intercepted tunnel, or one that names its whole URL. */
export async function relayRequest(
  { dialler, peers }: { dialler: Dialler; peers: Peers },
  connection: ProxyConnection,
  inside: Interception | undefined,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const { url = '', method = '' } = request;
  const { to, secure, origin, path } = inside ? { ...inside, origin: '', path: url } : parseTarget(url);
  const own = rewrite(headersOf(request.rawHeaders), (name, value) =>
    !inside && name.startsWith('proxy-') ? undefined : value,
  );
  const key = `${secure} ${to.host}:${to.port}`;
  const toBox = secure || inside ? undefined : await peers.routeTo(connection, to);
  if (toBox) return forward(request, response, { key, connect: toBox, path, headers: own });

  const incoming = { to, secure, method, path, headers: own, body: request, carrier: response };
  const { attempt, denied, headers, body } = await admitRequest(connection, incoming);
  async function dial(): Promise<Socket> {
    const spare = inside?.spare?.readyState === 'open' ? inside.spare : undefined;
    if (inside) inside.spare = undefined;
    return spare ?? connection.dial(to, dialler.connect(to, denied));
  }
  if (secure || inside) {
    if (attempt) await connection.log(attempt);
    const secured = async (socket: Socket) => (socket === inside?.secured ? socket : dialler.secure(socket, to));
    const connect = secure ? () => dial().then(secured) : dial;
    return forward(request, response, { key, connect, path, headers, body });
  }

  const { connect, viaProxy } = dialler.http(to, denied);
  // Where rules do not go by request, the log counts connections.
  const logged = async () => {
    const socket = await connection.dial(to, connect());
    await (attempt ? connection.log(to) : Promise.resolve()).catch((error) => {
      socket.destroy();
      throw error;
    });
    return socket;
  };
  const sent = [...headers, ...Object.entries(viaProxy ?? {})];
  await forward(request, response, {
    key,
    connect: logged,
    path: viaProxy ? `${origin}${path}` : path,
    headers: sent,
    body,
  });
}

/** The same for a stream of HTTP/2. */
export async function relayStream(connection: ProxyConnection, to: Destination, request: Http2Request): Promise<void> {
  const { stream, headers: own } = request;
  const { ':method': method = '', ':path': path = '' } = Object.fromEntries(own);
  const incoming = { to, secure: true, method, path, headers: own, body: stream, carrier: stream };
  const { attempt, headers, body } = await admitRequest(connection, incoming);
  if (attempt) await connection.log(attempt);
  await request.forward(headers, body);
}
