import { messageOf } from '../../../api/errors.js';
import { KiB, LIMITS } from '../../../api/limits.js';
import type { Format, JsonSchema } from '../../../api/skills.js';
import { formatSize } from '../../../api/units.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { gather } from '../../platform/util/growable-buffer.js';
import { type Check, findFault } from './check/fault.js';
import { checkInSubprocess } from './check/subprocess.js';
import { typesOf } from './formats.js';

/** With no schema, parsing this much takes less time than starting a subprocess. */
const SMALL_BYTES = 64 * KiB;

export async function requireUsableSchema(schema: JsonSchema): Promise<void> {
  const fault = await checkInSubprocess(async () => ({ schema }));
  if (fault) throw new Error(`it ${fault}`);
}

/**
 * How stored bytes break a format, in words that follow "the output". What it quotes of them comes after a colon.
 * Only JSON and JSON Lines can be checked.
 */
export async function faultOf(
  side: 'input' | 'output',
  format: Format,
  size: number,
  content: Bytes,
): Promise<string | undefined> {
  const { schema } = format;
  const types = typesOf(format);
  const inLines = types.length > 0 && types.every((type) => /ndjson$|jsonl$/.test(type));
  const isJson = types.length > 0 && types.every((type) => /[/+]json$/.test(type));
  if (!schema && !isJson && !inLines) return undefined;
  if (size > LIMITS.checkedBytes) {
    return schema ? `is over ${formatSize(LIMITS.checkedBytes)}, too large to check against a schema` : undefined;
  }

  const load = async (): Promise<Check> => ({ schema, content: { bytes: await gather(content), inLines, side } });
  if (!schema && size <= SMALL_BYTES) return findFault(await load());
  return checkInSubprocess(load).catch((error) => `could not be checked: ${messageOf(error)}`);
}
