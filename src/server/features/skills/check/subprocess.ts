import { spawn } from 'node:child_process';
import { createSemaphore } from '../../../platform/util/async.js';
import { shipped } from '../../../platform/util/files.js';
import type { Check } from './fault.js';
import type { Reply } from './worker.js';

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
export function checkInSubprocess(load: () => Promise<Check>): Promise<string | undefined> {
  return inTurn(async () => ask(await load()));
}
