import { SandpenError } from '../api/errors.js';
import type { OutputEvent } from '../api/execs.js';
import { formatSize } from '../api/units.js';

export type Gap = Extract<OutputEvent, { type: 'gap' }>;

/** `hint` says how to read the rest. The output of a paused box is not lost, so it has another code. */
export function gapError({ bytes, paused }: Gap, hint: string): SandpenError {
  const missing = `${formatSize(bytes)} of the output`;
  if (!paused) return new SandpenError('output_lost', `${missing} is no longer kept.`, hint);
  return new SandpenError('wrong_state', `${missing} is in the box, which is paused.`, `Wake or resume it. ${hint}`);
}

/** Throws if the event shows that some output is missing, or may be. */
export function requireWhole(event: OutputEvent): void {
  if (event.type === 'gap') {
    throw gapError(
      event,
      `Read what follows with { offset: ${event.offset + event.bytes} }, or text({ allowGaps: true }).`,
    );
  }
  if (event.type === 'end' && event.exec.state === 'failed') {
    throw new SandpenError('box_failed', event.exec.message ?? '', 'Its output may be incomplete.');
  }
}
