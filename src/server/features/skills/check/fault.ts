import type { ValidateFunction } from 'ajv';
import { messageOf } from '../../../../api/errors.js';
import type { JsonSchema } from '../../../../api/skills.js';
import { decodeText } from '../../../../protocol/text.js';

/** Counting these is far quicker than filling the heap with them. */
const MAX_MARKS = 6_000_000;

export interface Check {
  schema: JsonSchema | null;
  /** With none, only the schema is checked. */
  content?: { bytes: Uint8Array; inLines: boolean; side: 'input' | 'output' };
}

/** Drafts 6 to 2020-12, which is the default. It fetches nothing, so a `$ref` must stay within the schema. */
async function compile({ $schema, $async: _, ...schema }: JsonSchema): Promise<ValidateFunction> {
  const isOld = /draft-0\d|2019-09/.test(String($schema));
  const Ajv = isOld ? (await import('ajv/dist/2019.js')).Ajv2019 : (await import('ajv/dist/2020.js')).Ajv2020;
  const ajv = new Ajv({ strict: false, logger: false });
  (await import('ajv-formats')).default.default(ajv);
  return ajv.compile(schema);
}

/** Counts the marks outside strings that each cost the parser a value or a key. */
function hasTooManyValues(text: string): boolean {
  if (text.length <= MAX_MARKS) return false;
  let marks = 0;
  let inString = false;
  for (let at = 0; at < text.length && marks <= MAX_MARKS; at++) {
    const character = text[at];
    if (character === '"') inString = !inString;
    else if (inString) at += character === '\\' ? 1 : 0;
    else if (character === ',' || character === ':' || character === '{' || character === '[') marks++;
  }
  return marks > MAX_MARKS;
}

function faultInJson(text: string, validate: ValidateFunction | undefined): string | undefined {
  if (hasTooManyValues(text)) return 'holds too many values to check';
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    return `is not JSON: ${messageOf(error).replaceAll('\0', '').slice(0, 200)}`;
  }
  if (!validate || validate(value)) return undefined;
  const { instancePath = '', message, params = {} } = validate.errors?.[0] ?? {};
  const extra = 'additionalProperty' in params ? ` (${params.additionalProperty})` : '';
  return `breaks its schema: ${`${instancePath || 'the whole'} ${message}${extra}`.slice(0, 400)}`;
}

/** It throws if the schema cannot be used. */
export async function findFault({ schema, content }: Check): Promise<string | undefined> {
  const validate = schema ? await compile(schema) : undefined;
  if (!content) return undefined;
  const { bytes, inLines, side } = content;
  let text: string;
  try {
    // An input is often saved by an editor. An output is stored as JSON, which its readers take for UTF-8.
    text = side === 'input' ? decodeText(bytes, 'It') : new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    return 'is not JSON, because it is not valid UTF-8. Save it as UTF-8';
  }
  if (!inLines) return faultInJson(text, validate);
  for (let start = 0, number = 1; start < text.length; number++) {
    const end = text.indexOf('\n', start) + 1 || text.length;
    const line = text.slice(start, end);
    const fault = line.trim() && faultInJson(line, validate);
    if (fault) return `at line ${number} ${fault}`;
    start = end;
  }
  return undefined;
}
