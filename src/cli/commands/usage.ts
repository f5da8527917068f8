import type { Command } from 'commander';
import { formatSize } from '../../api/units.js';
import type { ListeningPort, Sample } from '../../api/usage.js';
import type { Context } from '../context.js';
import { count } from '../flags.js';
import { ago, table } from '../print.js';
import { act, declareVerb, type Naming } from './holder.js';

const sampleTable = table<Sample>(
  {
    TIME: ({ time }) => ago(time),
    CPUS: ({ cpu_used, cpu_count }) => `${cpu_used.toFixed(2)} / ${cpu_count}`,
    MEMORY: ({ memory_used, memory_total }) => `${formatSize(memory_used)} / ${formatSize(memory_total)}`,
    DISK: ({ disk_used, disk_total }) => `${formatSize(disk_used)} / ${formatSize(disk_total)}`,
  },
  'The box is not running, so it has no samples.',
);

const portTable = table<ListeningPort>({ PORT: ({ port }) => port }, 'Nothing listens, or the box is not running.');

/** The verbs that look at a box, and never wake it. */
export function addUsageVerbs(group: Command, context: Context, naming: Naming): void {
  const verb = (name: string, description: string) => declareVerb(group, naming, name, description);

  act<[], { limit?: number }>(
    naming,
    verb('metrics', 'show recent use of CPU, memory and disk, oldest first').option(
      '--limit <n>',
      'only the newest so many',
      count,
    ),
    async (holder, _, { limit = Infinity }) => {
      const { items, next_cursor } = await holder.metrics();
      context.print({ items: items.slice(Math.max(0, items.length - limit)), next_cursor }, sampleTable);
    },
  );

  act<[], unknown>(naming, verb('ports', 'list the TCP ports that listen'), async (holder) =>
    context.print(await holder.ports.list(), portTable),
  );
}
