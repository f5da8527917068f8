import { SandpenError } from '../api/errors.js';
import { formatSize } from '../api/units.js';
import type { CopyOptions } from '../sdk/copy.js';

const QUIET_MS = 500;
const REDRAW_MS = 100;
const WIDTH = 24;

function progressLine(bytes: number, total: number | undefined, seconds: number): string {
  const speed = `${formatSize(Math.round(bytes / seconds))}/s`;
  if (!total) return `${formatSize(bytes)}  ${speed}`;
  const share = Math.min(1, bytes / total);
  const bar = '█'.repeat(Math.round(share * WIDTH)).padEnd(WIDTH, '░');
  return `${bar} ${Math.floor(share * 100)}%  ${formatSize(bytes)} of ${formatSize(total)}  ${speed}`;
}

/** Shows a bar on a terminal, once a copy has turned out to be long. */
export async function withProgress<Result>(copy: (options: CopyOptions) => Promise<Result>): Promise<Result> {
  const began = performance.now();
  let drawn = 0;
  function on_progress(bytes: number, total: number | undefined): void {
    const ms = performance.now() - began;
    if (ms < Math.max(QUIET_MS, drawn + REDRAW_MS)) return;
    drawn = ms;
    process.stderr.write(`\r${progressLine(bytes, total, ms / 1000)}\x1b[K`);
  }
  // A signal aborts the copy and not the process, so that the copy can remove its partial file.
  const interrupted = new AbortController();
  const interrupt = () =>
    interrupted.abort(new SandpenError('file_error', 'The copy was interrupted.', 'Run it again.'));
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt);
  try {
    return await copy({ signal: interrupted.signal, ...(process.stderr.isTTY && { on_progress }) });
  } finally {
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    if (drawn) process.stderr.write('\r\x1b[K');
  }
}
