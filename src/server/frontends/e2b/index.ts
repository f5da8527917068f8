import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { SandpenError } from '../../../api/errors.js';
import { explainUnforeseen } from '../../platform/database/headroom.js';
import type { Platform } from '../../platform/index.js';
import type { GateAuthenticator } from '../../sandbox/gate/admission.js';
import { sendWhole } from '../http/reply.js';
import type { E2bParts } from './context.js';
import { createControl } from './control/index.js';
import { createEnvd } from './envd/index.js';
import { httpErrorOf } from './errors.js';
import type { Exchange } from './exchange.js';
import { createGateAuthenticator } from './gate-authenticator.js';
import { forgetDeleted } from './sandboxes.js';
import { createTokens } from './tokens.js';

/** The paths of E2B's API, with those that are only refused. */
const CONTROL_PATH = /^(\/v\d)?\/(sandboxes|snapshots|templates|volumes|volumecontent|secrets|teams)([/?]|$)/;
/** The paths of envd, E2B's guest. Its others, such as /health, are known by a header. */
const ENVD_PATH = /^\/(files(\?|$)|process\.Process\/|filesystem\.Filesystem\/)/;
const OVER = new Error('The exchange is over.');

/** Speaks E2B's protocols, on the server's own port. */
export interface E2b {
  owns(request: IncomingMessage): boolean;
  serve(request: IncomingMessage, response: ServerResponse): void;
  authenticator: GateAuthenticator;
  /** Ends the requests that are open on sandboxes which no longer run. */
  recheck(): Promise<void>;
}

interface Wiring extends E2bParts {
  /** Every server of an installation must have the same. */
  serverKey: Uint8Array;
  observe(route: { method: string; path: string }, status: number, seconds: number): void;
}

export function createE2b(platform: Platform, { serverKey, observe, ...parts }: Wiring): E2b {
  const context = { ...platform, ...parts, tokens: createTokens(platform, serverKey) };
  const [control, envd] = [createControl(context), createEnvd(context)];
  const isForEnvd = ({ url = '', headers }: IncomingMessage) => ENVD_PATH.test(url) || 'e2b-sandbox-id' in headers;
  forgetDeleted(context);

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [request_id, over, began] = [randomUUID(), new AbortController(), performance.now()];
    const [, path = '', search] = /^([^?]*)(.*)$/s.exec(request.url ?? '') ?? [];
    const end = (reason: Error) => over.abort(reason);
    const exchange: Exchange = {
      request,
      response,
      path,
      query: queryOf(search),
      route: 'other',
      signal: over.signal,
      end,
    };
    response.setHeader('x-request-id', request_id).setHeader('x-content-type-options', 'nosniff');
    response.setHeader('cache-control', 'no-store').on('close', () => end(OVER));
    try {
      await (isForEnvd(request) ? envd.answer(exchange) : control(exchange));
    } catch (thrown) {
      const err: unknown = over.signal.reason ?? thrown;
      if (err === OVER || platform.signal.aborted || request.errored) return void response.destroy();
      if (!(err instanceof SandpenError))
        platform.log.error({ err, request_id, route: exchange.route }, 'a request failed');
      const error = err instanceof SandpenError ? err : explainUnforeseen(err, `The server failed at ${request_id}.`);
      if (envd.refuseCall(exchange, error)) return;
      if (response.headersSent) return void response.destroy();
      const body = httpErrorOf(error);
      sendWhole(response, body.code, {
        ...body,
        sandboxId: body.code === 502 ? request.headers['e2b-sandbox-id'] : undefined,
      });
    } finally {
      const [route, ms] = [{ method: request.method ?? '', path: `e2b:${exchange.route}` }, performance.now() - began];
      observe(route, response.statusCode, ms / 1000);
      platform.log.debug({ request_id, ...route, status: response.statusCode, ms }, 'request');
    }
  }

  return {
    owns: (request) => CONTROL_PATH.test(request.url ?? '') || isForEnvd(request),
    serve: (request, response) => void serve(request, response),
    authenticator: createGateAuthenticator(context),
    recheck: envd.recheck,
  };
}

/** A list comes with commas from one client, and as repeats from another. */
function queryOf(search: string | undefined): Record<string, string> {
  const query = new URLSearchParams(search);
  return Object.fromEntries([...new Set(query.keys())].map((name) => [name, query.getAll(name).join()]));
}
