import type { IncomingMessage, ServerResponse } from 'node:http';
import type { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import type { Caller } from '../../platform/calls.js';
import { validate } from '../http/validate.js';
import type { E2bContext } from './context.js';

/** One request and its reply. */
export interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  path: string;
  query: Record<string, string>;
  /** The route that took it, for metrics. */
  route: string;
  /** Aborts when the exchange is over: it is answered, the client leaves, or `end` is called. */
  signal: AbortSignal;
  end(reason: Error): void;
}

export function whenOver({ signal }: Exchange, undo: () => void): void {
  if (signal.aborted) undo();
  else signal.addEventListener('abort', undo, { once: true });
}

/** A stream is authenticated only at its start. */
export function endWithKey({ keyWatch }: E2bContext, exchange: Exchange, { key_id }: Caller): void {
  whenOver(exchange, keyWatch.watch(key_id, exchange));
}

export function check<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  part: 'body' | 'query' | 'path' = 'body',
): z.output<Schema> {
  try {
    return validate(schema, value, part) as z.output<Schema>;
  } catch (error) {
    // Its hint would point to Sandpen's own API.
    throw error instanceof SandpenError ? new SandpenError(error.code, error.message) : error;
  }
}
