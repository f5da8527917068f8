import type { IncomingHttpHeaders } from 'node:http';
import { z } from 'zod';
import { Empty, Path, text } from '../../../api/fields.js';
import type { Endpoint, RouteKey } from '../../../api/routes.js';
import type { Call, Caller, Download, Handlers } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import { makeDurable } from '../../platform/database/durability.js';
import { identify } from '../../resources/auth/idempotency.js';
import type { KeyWatch } from '../../resources/auth/keys.js';
import { authenticate, requireScopes } from '../../resources/auth/keys.js';
import type { Gate } from '../../sandbox/gate/index.js';
import type { AdmitKeyless } from '../dispatch/keyless.js';
import { chunksOf, parseJson, readText } from './body.js';
import { type Exchange, openExchange, runExchange, whenOver } from './exchange.js';
import { originOf } from './origin.js';
import { sendError, sendJson, sendStream } from './reply.js';
import type { Routed } from './router.js';
import { validate } from './validate.js';

const Parameters = z.object({ path: Path.optional() }).catchall(text(200));
const PLAIN_PARAMETER = /^[\w.-]{1,200}$/;

export interface Service {
  handlers: Handlers<RouteKey>;
  keyWatch: KeyWatch;
  /** Knows the caller behind a request from the console, which has a cookie and no key. */
  signIns: {
    callerOf(headers: IncomingHttpHeaders): Promise<Caller | undefined>;
    watch(headers: IncomingHttpHeaders, exchange: Exchange): (() => void) | undefined;
  };
  admitKeyless: AdmitKeyless;
  gate: Gate;
  mcp(routed: Routed): Promise<void>;
  /** Takes the requests that are in E2B's protocols. */
  e2b: Gate;
  observe(endpoint: Endpoint, status: number, seconds: number): void;
}

/** The compiler cannot pair a route with its handler here. Validation ensures that the parts have the right types. */
type AnyHandler = (call: { [Part in keyof Call<RouteKey>]: unknown }) => Promise<object | undefined>;

function paramsOf({ holder }: Endpoint, { '*': path, ...named }: Routed['params']): unknown {
  const params = { ...named, ...(path !== undefined && { path }), ...(holder && { holder }) };
  // Nearly every parameter is an id or a name. Those need no schema, which would cost each command a little.
  const isPlain = path === undefined && Object.values(named).every((value = '') => PLAIN_PARAMETER.test(value));
  return isPlain ? params : validate(Parameters, params, 'path');
}

function inputsOf(endpoint: Endpoint, routed: Routed, sent: string) {
  const { access, query, body, dispatch } = endpoint;
  const params = paramsOf(endpoint, routed.params);
  const inQuery = { ...routed.query };
  const inBody = body && parseJson(sent);
  if (dispatch && body)
    return { params, query: {}, body: validate(body, { ...inQuery, ...(inBody as object) }, 'body') };
  return {
    params,
    query: access === 'public' ? undefined : validate(query ?? Empty, inQuery, 'query'),
    body: body && validate(body, inBody, 'body'),
  };
}

/**
 * Whether a reply acknowledges a change, which must then survive a power cut. Commands and the other work inside a box
 * wait for no fsync. A run ends in the background, so it is a read that acknowledges its output.
 */
function acknowledges({ method, path, holder }: Endpoint): boolean {
  if (method === 'GET') return /^\/v1\/(runs|pipelines)\b/.test(path);
  return holder === undefined && !path.startsWith('/v1/boxes/{id}/code');
}

/** Every request goes this way: authenticate, read, validate, call the feature, reply. */
export function createRouteHandler(core: Core, service: Service, endpoint: Endpoint) {
  const handler = service.handlers[endpoint.key] as AnyHandler;
  const isDurable = acknowledges(endpoint);

  async function admit(exchange: Exchange): Promise<Caller | undefined> {
    const { headers } = exchange.request;
    if (endpoint.access === 'public') return undefined;
    const isKeyless = endpoint.dispatch && headers.authorization === undefined;
    const caller = isKeyless
      ? await service.admitKeyless(exchange.request)
      : ((await service.signIns.callerOf(headers)) ?? (await authenticate(core, headers.authorization)));
    if (endpoint.access !== 'key') requireScopes(caller, [endpoint.access]);
    exchange.signal.throwIfAborted();
    whenOver(exchange, service.keyWatch.watch(caller.key_id, exchange));
    const unwatch = service.signIns.watch(headers, exchange);
    if (unwatch) whenOver(exchange, unwatch);
    return caller;
  }

  async function answer(routed: Routed, exchange: Exchange): Promise<void> {
    const { request, response, signal } = exchange;
    const { headers } = request;
    const caller = await admit(exchange);
    const sent = endpoint.body ? await readText(request) : '';
    const attempt = {
      idempotencyKey: headers['idempotency-key']?.toString() || undefined,
      credential: caller ? (headers.authorization?.split(' ').at(-1) ?? '') : sent,
      request: `${request.url}\n${sent}`,
    };
    const reply = await handler({
      caller,
      ...inputsOf(endpoint, routed, sent),
      upload: chunksOf(request),
      headers,
      get origin() {
        return originOf(core, request);
      },
      signal,
      transient: true,
      identify: ((kind) => identify(core, kind, attempt)) satisfies Call<RouteKey>['identify'],
    });
    if (isDurable) await makeDurable(core.db);

    const { download, mayStream, status = 200 } = endpoint;
    if (download || (mayStream && reply && 'chunks' in reply))
      await sendStream(response, download ? 200 : status, { type: download ?? '', ...(reply as Download) }, signal);
    else if (reply) await sendJson(response, status, reply, signal);
    else response.writeHead(204).end();
  }

  return (routed: Routed): Promise<void> => {
    const exchange = openExchange(routed.id, endpoint.path, routed.request, routed.response);
    return runExchange(core, exchange, {
      answer: () => answer(routed, exchange),
      refuse: (error) => sendError(exchange.response, error, exchange.id),
      observe: (status, seconds) => service.observe(endpoint, status, seconds),
    });
  };
}
