import { spawn } from 'node:child_process';
import { messageOf } from '../../../../api/errors.js';
import { KiB, LIMITS } from '../../../../api/limits.js';
import type { Format, JsonSchema } from '../../../../api/skills.js';
import { formatSize } from '../../../../api/units.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import { createSemaphore } from '../../../platform/util/async.js';
import { shipped } from '../../../platform/util/files.js';
import { gather } from '../../../platform/util/growable-buffer.js';
import { typesOf } from '../formats.js';
import { type Check, findFault } from './fault.js';
import type { Reply } from './worker.js';

/** With no schema, parsing this much takes less time than starting a subprocess. */
const SMALL_BYTES = 64 * KiB;

const CHECK_SECONDS = 10;
const HEAP_MIB = 384;
/** The limit on CPU time ends a check whose server has died. */
const BOUNDED = `ulimit -c 0; ulimit -t ${CHECK_SECONDS * 6}; exec "$@"`;
const inTurn = createSemaphore(2);

/** A thread would not do: JSON.parse cannot be interrupted, and aborts the whole process if it fills a thread's heap. */
async function ask(check: Check): Promise<string | undefined> {
  const node = [process.execPath, `--max-old-space-size=${HEAP_MIB}`, shipped('check.js')];
  const child = spawn('/bin/sh', ['-c', BOUNDED, 'sh', ...node], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    serialization: 'advanced',
  });
  let timer: NodeJS.Timeout | undefined;
  try {
    return await new Promise((resolve, reject) => {
      timer = setTimeout(resolve, CHECK_SECONDS * 1000, `took over ${CHECK_SECONDS}s to check`);
      child.on('error', reject);
      child.on('message', (reply: Reply) => ('error' in reply ? reject(new Error(reply.error)) : resolve(reply.fault)));
      child.on('exit', (code, signal) => {
        if (signal === 'SIGABRT' || signal === 'SIGTRAP') resolve(`needs over ${HEAP_MIB}M of memory to check`);
        else reject(new Error(`the check ended with ${signal ?? `code ${code}`}`));
      });
      child.send(check);
    });
  } finally {
    clearTimeout(timer);
    child.kill('SIGKILL');
  }
}

/** A skill chooses the schema's patterns and the output's shape, so a check in the server could stall it or fill its heap. */
function checkInSubprocess(load: () => Promise<Check>): Promise<string | undefined> {
  return inTurn(async () => ask(await load()));
}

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
