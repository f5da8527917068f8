import { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';

const SHOWN_ISSUES = 5;
const SHOWN_CHARACTERS = 300;

function describe(issue: z.core.$ZodIssue, schema: z.ZodType, part: string): string {
  // Of a union's branches, the one that got past the type has the useful complaint.
  const inner =
    issue.code === 'invalid_union' &&
    issue.errors.flat().find((each) => each.code !== 'invalid_type' || each.path.length > 0);
  if (inner) return describe({ ...inner, path: [...issue.path, ...inner.path] }, schema, part);

  const where = issue.path.join('.').slice(0, 100) || part;
  if (issue.code !== 'unrecognized_keys') return `${where}: ${issue.message.slice(0, SHOWN_CHARACTERS)}`;
  const known = issue.path.length === 0 && schema instanceof z.ZodObject ? Object.keys(schema.shape) : [];
  const takes = known.length > 0 ? ` (it takes ${known.join(', ')})` : '';
  return `${where}: unknown field ${issue.keys.join(', ').slice(0, SHOWN_CHARACTERS)}${takes}`;
}

export function validate(schema: z.ZodType, value: unknown, part: 'body' | 'query' | 'path'): unknown {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues.slice(0, SHOWN_ISSUES).map((issue) => describe(issue, schema, part));
  const hint = 'Correct that and try again. /openapi.json has each field.';
  throw new SandpenError('invalid_request', problems.join('; '), hint);
}
