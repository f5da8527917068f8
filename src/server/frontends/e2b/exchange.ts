import type { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import type { Exchange } from '../http/exchange.js';
import { validate } from '../http/validate.js';

export interface E2bExchange extends Exchange {
  path: string;
  query: Record<string, string>;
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
