import { SandpenError } from '../../../api/errors.js';
import type { ExecResult } from '../../../api/execs.js';
import { LIMITS } from '../../../api/limits.js';
import type { ExecRow } from '../../platform/database/schema.js';
import { GrowableBuffer } from '../../platform/util/growable-buffer.js';
import type { Execs } from './index.js';
import { presentExec } from './rows.js';

/** The end of an ended command's output. The rest never leaves the box, so its size costs the server nothing. */
export async function collectResult(
  execs: Execs,
  exec: ExecRow,
  encoding: 'utf8' | 'base64',
  signal: AbortSignal,
): Promise<ExecResult> {
  if (exec.exit_code === null) {
    const code = exec.reason === 'box_failed' ? 'box_failed' : 'wrong_state';
    throw new SandpenError(code, exec.message ?? '', `Look at the box: sandpen box get ${exec.box_id}`);
  }
  const total = exec.output_bytes ?? 0;
  const offset = Math.max(0, total - LIMITS.bufferedOutputBytes);
  const buffers = { stdout: new GrowableBuffer(), stderr: new GrowableBuffer() };
  let truncated = offset > 0;
  for await (const event of await execs.read(exec, { offset, follow: false, signal })) {
    if (event.type === 'end' || event.offset >= total) break;
    if (event.type === 'gap') truncated = true;
    else buffers[event.type].add(event.data);
  }
  const text = (stream: keyof typeof buffers) => buffers[stream].bytes.toString(encoding);
  return { ...presentExec(exec), exit_code: exec.exit_code, stdout: text('stdout'), stderr: text('stderr'), truncated };
}
