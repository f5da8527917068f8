import type { Command } from 'commander';
import type { Box as BoxInfo } from '../../api/boxes.js';
import { shellQuote } from '../../api/shell-words.js';
import { formatDuration } from '../../api/units.js';
import type { Box } from '../../sdk/box.js';
import type { Context } from '../context.js';
import { addServiceFlags, type ServiceFlags, serviceOf } from '../flags.js';
import { note } from '../print.js';

const SHOWN_BYTES = 4000;

const lineOf = (line: string[] | string | null) => (Array.isArray(line) ? line.map(shellQuote).join(' ') : line);

export function describeDefaults(shown: Pick<BoxInfo, 'user' | 'cwd' | 'start' | 'ready' | 'ready_timeout'>) {
  const { user, cwd, start, ready, ready_timeout } = shown;
  return {
    user,
    cwd,
    start: lineOf(start),
    ready: ready && `${lineOf(ready)} (within ${formatDuration(ready_timeout)})`,
  };
}

export function noteImageHint({ info }: Box): void {
  if (info.as_image_hint) note(`sandpen: ${info.as_image_hint}`);
}

/** Reports the box's start line if that has failed by now. A box that has gone has nothing to report. */
export async function noteFailedStart(box: Box): Promise<void> {
  if (!box.info.start) return;
  const page = await box.commands().catch(() => undefined);
  const exec = page?.items.find(({ start_line }) => start_line);
  if (!exec || exec.state === 'running' || exec.exit_code === 0) return;
  const how = exec.exit_code === null ? 'failed.' : `exited with ${exec.exit_code}.`;
  note(`sandpen: warning: the start line ${[how, exec.message].filter(Boolean).join(' ')}`);
  const offset = Math.max(0, (exec.output_bytes ?? 0) - SHOWN_BYTES);
  const parts: Uint8Array[] = [];
  for await (const event of box.command(exec.id).output({ offset })) if ('data' in event) parts.push(event.data);
  const log = Buffer.concat(parts).toString().trimEnd();
  if (log) note(log);
}

export function addServiceVerb(group: Command, context: Context): void {
  const command = group
    .command('service')
    .description("run a box's start line anew, with any lines replaced, and wait until it is ready")
    .argument('<box>', 'its id or name');
  addServiceFlags(command).action(async (ref: string, flags: ServiceFlags) => {
    await context.client.boxes.at(ref).restartService(serviceOf(flags));
    const box = await context.client.boxes.get(ref);
    await noteFailedStart(box);
    context.confirm(box.info, box.info.ready ? `${ref} is ready.` : `${ref} is running.`);
  });
}
