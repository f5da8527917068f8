import { z } from 'zod';
import { tooManyIgnored, tooManyRules } from '../../../api/base-limits.js';
import { SandpenError } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { measureJson } from '../../../protocol/json.js';
import { forEachPaced } from '../../../protocol/pace.js';
import { batchesOf } from '../../../protocol/tree/contents.js';
import { parseLong } from '../../platform/util/long-json.js';

/** An edit has up to 12 values, and a plan has four lists beside its edits. */
const MOST_VALUES = 20 * LIMITS.baseFiles;
const Fields = z.record(z.string(), z.unknown());

const tooMuch = () => new SandpenError('too_large', "The tar's plan.json holds too much.", 'Send fewer files at once.');

/** The lists are checked in batches, so that other work gets in between, and a faulty one is given up at once. */
async function validate<Schema extends z.ZodObject>(schema: Schema, json: unknown): Promise<z.output<Schema>> {
  const fields = Fields.parse(json);
  const lists = new Map<string, unknown[]>();
  for (const name of Object.keys(schema.shape)) {
    const list = fields[name];
    if (!Array.isArray(list)) continue;
    if (list.length > LIMITS.baseFiles) throw ['ignored', 'left_out'].includes(name) ? tooManyIgnored() : tooMuch();
    lists.set(name, list);
    fields[name] = [];
  }
  // zod would keep an issue for each bad item of a list further in.
  if (measureJson(JSON.stringify(fields)).commas >= LIMITS.jsonValues) throw tooMuch();
  const plan = schema.parse(fields);
  for (const [name, list] of lists) {
    const checked = plan[name] as unknown[];
    await forEachPaced(batchesOf(list), (batch) => checked.push(...(z.parse(schema.shape[name], batch) as unknown[])));
  }
  return plan;
}

/** Reads the plan.json that an upload starts with. */
export async function parsePlan<Schema extends z.ZodObject>(schema: Schema, json: Buffer): Promise<z.output<Schema>> {
  try {
    return await validate(schema, await parseLong(json, MOST_VALUES));
  } catch (error) {
    if (error instanceof SandpenError) throw error;
    if (error instanceof RangeError) throw tooMuch();
    const issues = error instanceof z.ZodError ? error.issues : [];
    if (issues.some(({ code, path }) => code === 'custom' && path[0] === 'rules')) throw tooManyRules();
    const hint = "Use the SDK of this server's version.";
    throw new SandpenError('invalid_request', "The tar's plan.json is not valid.", hint);
  }
}
