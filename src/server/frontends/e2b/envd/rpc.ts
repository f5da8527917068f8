import { once } from 'node:events';
import type { z } from 'zod';
import type { SandpenError } from '../../../../api/errors.js';
import { chunksOf, parseJson, readText } from '../../http/body.js';
import { whenOver } from '../../http/exchange.js';
import { sendWhole } from '../../http/reply.js';
import { httpErrorOf, rpcErrorOf, unsupported } from '../errors.js';
import { check, type E2bExchange } from '../exchange.js';
import { envelope, openEnvelopes } from './envelopes.js';
import type { EnvdCall } from './request.js';

// envd speaks the Connect protocol, with JSON for a codec.

const STREAM_TYPE = 'application/connect+json';
/** The package asks for a keepalive every 50 seconds. */
const KEEPALIVE_MS = 25_000;

/** Answers one request. Its key in a table is its path. */
export type Method = (call: EnvdCall) => Promise<void>;
export type Methods = Record<string, Method>;

function requireJson({ request }: E2bExchange): void {
  if (/^application\/(connect\+)?json\b/.test(request.headers['content-type'] ?? '')) return;
  throw unsupported('calls in any encoding but JSON');
}

export function unary<Schema extends z.ZodType>(
  schema: Schema,
  handle: (call: EnvdCall, request: z.output<Schema>) => Promise<object | undefined> | Promise<void>,
  maxBytes?: number,
): Method {
  return async (call) => {
    const { exchange } = call;
    requireJson(exchange);
    const request = check(schema, parseJson(await readText(exchange.request, maxBytes)));
    sendWhole(exchange.response, 200, (await handle(call, request)) ?? {});
  };
}

/** `handle` gets the first message of the request, and any that follow. `keepalive` is sent while it has nothing to say. */
export function streaming<Schema extends z.ZodType>(
  schema: Schema,
  keepalive: object | undefined,
  handle: (call: EnvdCall, first: z.output<Schema>, rest: AsyncIterable<unknown>) => AsyncIterable<object>,
): Method {
  return async (call) => {
    const { exchange } = call;
    const { request, response, signal } = exchange;
    requireJson(exchange);
    const messages = openEnvelopes(chunksOf(request));
    const first = check(schema, (await messages.next()).value);
    // A keepalive must not come before the first reply.
    const beat = () =>
      response.headersSent &&
      response.writable &&
      !response.writableEnded &&
      keepalive &&
      response.write(envelope(keepalive));
    const timer = setInterval(beat, KEEPALIVE_MS);
    whenOver(exchange, () => clearInterval(timer));

    for await (const reply of handle(call, first, messages)) {
      signal.throwIfAborted();
      if (!response.headersSent) response.writeHead(200, { 'content-type': STREAM_TYPE, 'x-accel-buffering': 'no' });
      if (!response.write(envelope(reply))) await once(response, 'drain', { signal });
    }
    finish(exchange, {});
  };
}

function finish({ request, response }: E2bExchange, end: object): void {
  if (!response.headersSent) response.writeHead(200, { 'content-type': STREAM_TYPE });
  response.end(envelope(end, true));
  request.removeAllListeners('readable').resume();
}

/** Sends the error if the request was a Connect call, whose errors have their own form. Returns whether it did. */
export function refuseCall(exchange: E2bExchange, error: SandpenError): boolean {
  const { request, response, path } = exchange;
  // In E2B it is a proxy, and not envd, that says a sandbox does not run.
  if (!/^\/\w+\.\w+\//.test(path) || (error.code === 'unreachable' && !response.headersSent)) return false;
  if (request.headers['content-type']?.startsWith(STREAM_TYPE)) finish(exchange, { error: rpcErrorOf(error) });
  else sendWhole(response, httpErrorOf(error).code, rpcErrorOf(error));
  return true;
}
