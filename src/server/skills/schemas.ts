import { buffer } from 'node:stream/consumers';
import { createContext, Script } from 'node:vm';
import type { ValidateFunction } from 'ajv';
import { messageOf } from '../../contract/errors.js';
import { LIMITS } from '../../contract/limits.js';
import type { Format, JsonSchema } from '../../contract/skills.js';
import { formatSize } from '../../contract/units.js';
import type { Bytes } from '../store/blobs.js';
import { decodeLeniently } from './bytes.js';
import { typesOf } from './formats.js';

const CHECK_MS = 2000;
const CALL = new Script('work()');

/** A schema's author chooses its patterns, and one that backtracks would stall the server. Only this can stop it. */
function briefly<Result>(work: () => Result): Result {
  return CALL.runInContext(createContext({ work }), { timeout: CHECK_MS });
}

/** Drafts 6 to 2020-12, which is the default. It fetches nothing, so a `$ref` must stay within the schema. */
export async function compileSchema({ $schema, $async: _, ...schema }: JsonSchema): Promise<ValidateFunction> {
  const isOld = /draft-0\d|2019-09/.test(String($schema));
  const Ajv = isOld ? (await import('ajv/dist/2019.js')).Ajv2019 : (await import('ajv/dist/2020.js')).Ajv2020;
  const ajv = new Ajv({ strict: false, logger: false });
  (await import('ajv-formats')).default.default(ajv);
  return briefly(() => ajv.compile(schema));
}

function faultIn(text: string, validate: ValidateFunction | undefined): string | undefined {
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

/** How stored bytes break a format, in words that follow "the output". Only JSON and JSON Lines can be checked. */
export async function faultOf(format: Format, size: number, content: Bytes): Promise<string | undefined> {
  const types = typesOf(format);
  const inLines = types.length > 0 && types.every((type) => /ndjson$|jsonl$/.test(type));
  const isJson = types.length > 0 && types.every((type) => /[/+]json$/.test(type));
  if (!format.schema && !isJson && !inLines) return undefined;
  if (size > LIMITS.checkedBytes) {
    return format.schema
      ? `is over ${formatSize(LIMITS.checkedBytes)}, too large to check against a schema`
      : undefined;
  }

  const validate = format.schema ? await compileSchema(format.schema) : undefined;
  const text = decodeLeniently(await buffer(content));
  function check(): string | undefined {
    if (!inLines) return faultIn(text, validate);
    for (const [index, line] of text.split('\n').entries()) {
      const fault = line.trim() && faultIn(line, validate);
      if (fault) return `at line ${index + 1} ${fault}`;
    }
    return undefined;
  }
  try {
    return validate ? briefly(check) : check();
  } catch (error) {
    // That error is made in the script's context, and so is no instance of our Error.
    if (Reflect.get(Object(error), 'code') === 'ERR_SCRIPT_EXECUTION_TIMEOUT')
      return `took over ${CHECK_MS / 1000}s to check against its schema`;
    return `could not be checked against its schema: ${messageOf(error)}`;
  }
}
