import { constants } from 'node:os';
import type { Exec, OutputEvent } from '../../contract/execs.js';
import { LIMITS } from '../../contract/limits.js';
import { formatSize } from '../../contract/units.js';
import { note } from '../print.js';

export const SANDPEN_FAILED = 125;

export function exitCodeOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Resolves once the stream has taken the bytes, which holds the command back for a slow reader. */
export function writeTo(stream: NodeJS.WriteStream, data: Uint8Array | string): Promise<void> {
  return new Promise((resolve, reject) => stream.write(data, (error) => (error ? reject(error) : resolve())));
}

/** Passes output on to our own stdout and stderr, byte for byte. */
export async function relay(events: AsyncIterable<OutputEvent>): Promise<Exec> {
  for await (const event of events) {
    if (event.type === 'end') return event.exec;
    if (event.type === 'gap')
      note(
        `sandpen: truncated: ${formatSize(event.bytes)} of output ${event.paused ? 'is in the box, which is paused. Wake or resume it to read that' : 'is no longer kept'}.`,
      );
    else await writeTo(process[event.type], event.data);
  }
  throw new Error('The output had no end.');
}

/** Prints one object at the end, as the buffered route would reply. */
export async function printResult(events: AsyncIterable<OutputEvent>): Promise<Exec> {
  const kept: Extract<OutputEvent, { data: unknown }>[] = [];
  let [bytes, truncated] = [0, false];
  const text = (stream: string) =>
    Buffer.concat(kept.filter(({ type }) => type === stream).map(({ data }) => data)).toString();

  for await (const event of events) {
    if (event.type === 'end') {
      truncated ||= event.exec.state === 'failed';
      process.stdout.write(
        `${JSON.stringify({ ...event.exec, stdout: text('stdout'), stderr: text('stderr'), truncated })}\n`,
      );
      return event.exec;
    }
    if (event.type === 'gap') truncated = true;
    else {
      kept.push(event);
      bytes += event.data.length;
    }
    for (; bytes > LIMITS.bufferedOutputBytes; truncated = true) bytes -= kept.shift()?.data.length ?? 0;
  }
  throw new Error('The output had no end.');
}

export function noteRefusals({ refused }: Exec): void {
  for (const { message, hint } of refused) note(`sandpen: ${message.replace(/^Sandpen /, 'the firewall ')} ${hint}`);
}
