import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { compareInRuns, expectOutput, timed } from './measure.js';
import { type Row, timesAsLong } from './rows.js';
import { startServer } from './server.js';

/** For each line on stdin, runs `1 + 1` in a kernel on the host, and prints the milliseconds until it has the result and the reply. */
const JUPYTER = `
import sys, time
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
for _ in sys.stdin:
    messages = []
    began = time.perf_counter()
    client.execute_interactive("1 + 1", output_hook=messages.append)
    ms = (time.perf_counter() - began) * 1000
    assert any(message["content"].get("data") == {"text/plain": "2"} for message in messages)
    print(ms, flush=True)
client.stop_channels()
manager.shutdown_kernel(now=True)
# Their finalizers log, which fails once Python has begun to exit.
del client, manager
`;

export async function* benchCode(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const box = await server.client.boxes.create();
  const jupyter = spawn('/usr/bin/python3', ['-c', JUPYTER], {
    env: { HOME: folder, PATH: '/usr/bin', PYDEVD_DISABLE_FILE_VALIDATION: '1' },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exited = once(jupyter, 'exit');
  const times = createInterface(jupyter.stdout)[Symbol.asyncIterator]();

  const ours = () => timed(async () => expectOutput((await box.runCode('1 + 1')).results[0]?.text ?? '', '2'));
  async function theirs(): Promise<number> {
    jupyter.stdin.write('\n');
    const { done, value } = await times.next();
    if (done) throw new Error('This suite needs python3-jupyter-client and python3-ipykernel.');
    return Number(value);
  }

  try {
    await Promise.all([ours(), theirs()]);
    await server.settle();
    const samples = await compareInRuns(20, [10, ours], [10, theirs]);
    yield timesAsLong('`1 + 1` in a warm Python context', '`jupyter_client` on the host', samples);
  } finally {
    jupyter.stdin.end();
    await exited;
  }
}
