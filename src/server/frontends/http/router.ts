import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import FindMyWay, { type HTTPMethod } from 'find-my-way';
import { SandpenError } from '../../../api/errors.js';
import type { Listener } from '../../platform/net/serve.js';
import { sendError } from './reply.js';

/** A request that has matched a route. Its body is unread: that waits until the key has been checked. */
export interface Routed {
  id: string;
  request: IncomingMessage;
  response: ServerResponse;
  params: Record<string, string | undefined>;
  query: object;
}

export interface Router {
  /** In `path`, `:name` matches one segment, and a last `*` all the rest. */
  on(methods: string[], path: string, handler: (routed: Routed) => Promise<void>): void;
  serve: Listener;
}

function refuseUnknown({ method, url = '' }: IncomingMessage, response: ServerResponse): void {
  const message = `There is no route ${method} ${url.split('?')[0]?.slice(0, 200)}.`;
  sendError(response, new SandpenError('not_found', message, '/openapi.json lists the routes.'), randomUUID());
}

function refuseMalformed(path: string, _: IncomingMessage, response: ServerResponse): void {
  const message = `The path ${path.slice(0, 200)} has a % that is not an escape of UTF-8.`;
  sendError(response, new SandpenError('invalid_request', message, 'Write a plain % as %25.'), randomUUID());
}

export function createRouter(): Router {
  // The routes' own schemas limit a parameter's length, and say so.
  const limits = { maxParamLength: Infinity, ignoreTrailingSlash: true };
  const router = FindMyWay({ ...limits, defaultRoute: refuseUnknown, onBadUrl: refuseMalformed });
  return {
    on: (methods, path, handler) =>
      router.on(methods as HTTPMethod[], path, (request, response, params, _, query) =>
        handler({ id: randomUUID(), request, response, params, query }).catch(() => response.destroy()),
      ),
    serve: (request, response) => router.lookup(request, response),
  };
}
