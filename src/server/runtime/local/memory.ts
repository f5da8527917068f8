import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { readIfPresent } from '../../../api/home.js';
import { KiB } from '../../../api/limits.js';

/** Commands have 1000 and guests 500, so the kernel kills those first. The host's own services stay safer still. */
const SERVER_OOM_SCORE = '-500';

/** The files of cgroup v2 and v1, and the lines of `memory.stat` that count cache which the kernel can drop. */
const VERSIONS = [
  { limit: 'memory.max', usage: 'memory.current', cache: /^(?:in)?active_file (\d+)/gm },
  { limit: 'memory.limit_in_bytes', usage: 'memory.usage_in_bytes', cache: /^total_(?:in)?active_file (\d+)/gm },
];

const READING_LASTS_MS = 100;

type Read = (path: string) => string | undefined;

/** These files are in memory, so reading them in place is cheapest. Half of them are missing, and an error costs more than a look. */
const readKernelFile: Read = (path) => (existsSync(path) ? readIfPresent(path) : undefined);

export interface Memory {
  total: number;
  free: number;
}

/** The limits of a cgroup and of those above it. One that is no lower than the host's memory limits nothing. */
function* limitsOver(folder: string, hostTotal: number, read: Read): Generator<Memory> {
  if (!folder.startsWith('/sys/fs/cgroup')) return;
  for (const { limit, usage, cache } of VERSIONS) {
    const total = Number(read(join(folder, limit)));
    if (!(total < hostTotal)) continue;
    const cached = [...(read(join(folder, 'memory.stat')) ?? '').matchAll(cache)].map(([, bytes]) => Number(bytes));
    const used = Number(read(join(folder, usage))) - cached.reduce((sum, bytes) => sum + bytes, 0);
    yield { total, free: Math.max(0, total - used) };
  }
  yield* limitsOver(dirname(folder), hostTotal, read);
}

/** The memory that all boxes share: the host's, or less if the cgroup that holds them is limited. */
export function sharedMemory(cgroup: string | undefined, read: Read = readKernelFile): Memory {
  const available = /MemAvailable: +(\d+)/.exec(read('/proc/meminfo') ?? '')?.[1];
  const host = { total: totalmem(), free: Number(available) * KiB };
  const bounds = [host, ...limitsOver(cgroup ?? '', host.total, read)];
  return { total: Math.min(...bounds.map(({ total }) => total)), free: Math.min(...bounds.map(({ free }) => free)) };
}

/** `sharedMemory`, read once for all the starts of one moment. */
export function createMemoryGauge(cgroup: string | undefined): () => Memory {
  let latest: { at: number; memory: Memory } | undefined;
  return () => {
    const at = performance.now();
    if (!latest || at - latest.at > READING_LASTS_MS) latest = { at, memory: sharedMemory(cgroup) };
    return latest.memory;
  };
}

/** Only a privileged server may lower its score. Any other still ranks below its boxes. */
export function avoidOomKiller(): void {
  const file = '/proc/self/oom_score_adj';
  try {
    if (Number(readFileSync(file, 'latin1')) > Number(SERVER_OOM_SCORE)) writeFileSync(file, SERVER_OOM_SCORE);
  } catch {
    // It lacks CAP_SYS_RESOURCE.
  }
}
