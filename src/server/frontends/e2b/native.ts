import { Readable } from 'node:stream';
import { z } from 'zod';
import { text } from '../../../api/fields.js';
import { type Endpoint, endpoints, type Input, type Params, type RouteKey } from '../../../api/routes.js';
import type { Caller, Handlers } from '../../platform/calls.js';
import { type IdKind, newId, newSecret } from '../../platform/util/ids.js';
import { requireScopes } from '../../resources/auth/keys.js';
import { CALL_OVER } from '../http/exchange.js';
import type { E2bContext } from './context.js';
import { check } from './errors.js';

interface Parts<Key extends RouteKey> {
  params?: Omit<Params<Key>, 'holder'>;
  query?: Input<Key, 'query'>;
  body?: Input<Key, 'body'>;
  upload?: AsyncIterable<Uint8Array>;
}

/** Calls one of Sandpen's own routes, with its scope, its validation and its audit trail, and no HTTP between. */
export type Native = <Key extends RouteKey>(
  key: Key,
  parts: NoInfer<Parts<Key>>,
) => ReturnType<Handlers<RouteKey>[Key]>;

const ENDPOINTS = Object.fromEntries(
  endpoints.filter(({ holder = 'boxes' }) => holder === 'boxes').map((each) => [each.key, each]),
) as Record<RouteKey, Endpoint>;
const Parameters = z.record(z.string(), text(200));

export function nativeAs({ handlers }: Pick<E2bContext, 'handlers'>, caller: Caller, signal: AbortSignal): Native {
  async function call(
    key: RouteKey,
    { params, query = {}, body = {}, upload }: Partial<Record<keyof Parts<RouteKey>, object>>,
  ) {
    const { access, download, ...schemas } = ENDPOINTS[key];
    if (access !== 'public' && access !== 'key') requireScopes(caller, [access]);
    signal.throwIfAborted();
    // A handler frees its resources when its signal aborts. One request may make thousands of calls, so each has its own.
    const over = new AbortController();
    const abort = () => over.abort(signal.reason ?? CALL_OVER);
    signal.addEventListener('abort', abort, { once: true });
    try {
      return await (handlers()[key] as (call: object) => Promise<unknown>)({
        caller,
        params: check(Parameters, { ...params, holder: 'boxes' }, 'path'),
        query: schemas.query && check(schemas.query, query, 'query'),
        body: schemas.body && check(schemas.body, body),
        upload: upload ?? Readable.from([]),
        headers: {},
        signal: over.signal,
        identify: async (kind: IdKind) => ({ id: newId(kind), secret: newSecret() }),
      });
    } finally {
      if (!download) {
        signal.removeEventListener('abort', abort);
        abort();
      }
    }
  }
  return call as Native;
}
