import type { z } from 'zod';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import { parseJsonc } from '../../../../protocol/jsonc.js';

/** `source` names the text in errors. */
export function parseDocument<Schema extends z.ZodType>(
  schema: Schema,
  text: string,
  source: string,
): z.output<Schema> {
  if (Buffer.byteLength(text) > LIMITS.dockerfileBytes) {
    const message = `${source} is over ${formatSize(LIMITS.dockerfileBytes)}.`;
    throw new SandpenError('too_large', message, 'Shorten it, or tell its authors.');
  }
  const { data, error } = schema.safeParse(parseJsonc(text, source));
  if (!error) return data;
  const [issue] = error.issues;
  const message = `${source} is not valid at ${issue?.path.join('.').slice(0, 100) || 'its top'}: ${issue?.message}.`;
  throw new SandpenError('invalid_request', message, 'Correct it, or tell its authors.');
}
