import { readFileSync, writeFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { KiB } from '../../../api/limits.js';
import { readText } from './files.js';

/** Commands have 1000 and guests 500, so the kernel kills those first. The host's own services stay safer still. */
const SERVER_OOM_SCORE = '-500';

/** The files of cgroup v2 and v1, and the lines of `memory.stat` that count cache which the kernel can drop. */
const VERSIONS = [
  { limit: 'memory.max', usage: 'memory.current', cache: /^(?:in)?active_file (\d+)/gm },
  { limit: 'memory.limit_in_bytes', usage: 'memory.usage_in_bytes', cache: /^total_(?:in)?active_file (\d+)/gm },
];

/** A reading is renewed once it is older than `fresh`. It serves meanwhile, unless it is older than `usable`. */
const READING_MS = { fresh: 200, usable: 2000 };

type Read = (path: string) => Promise<string | undefined>;

export interface Memory {
  total: number;
  free: number;
}

/** The limits of a cgroup and of those above it. One that is no lower than the host's memory limits nothing. */
async function limitsOver(folder: string, hostTotal: number, read: Read): Promise<Memory[]> {
  if (!folder.startsWith('/sys/fs/cgroup')) return [];
  const own = VERSIONS.map(async ({ limit, usage, cache }) => {
    const total = Number.parseInt((await read(join(folder, limit))) ?? '', 10);
    if (!(total < hostTotal)) return [];
    const [stat = '', current] = await Promise.all([read(join(folder, 'memory.stat')), read(join(folder, usage))]);
    const cached = [...stat.matchAll(cache)].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
    return [{ total, free: Math.max(0, total - Number(current) + cached) }];
  });
  return (await Promise.all([...own, limitsOver(dirname(folder), hostTotal, read)])).flat();
}

/** The memory that all boxes share: the host's, or less if the cgroup that holds them is limited. */
export async function sharedMemory(cgroup: string | undefined, read: Read = readText): Promise<Memory> {
  const total = totalmem();
  const [meminfo = '', limits] = await Promise.all([read('/proc/meminfo'), limitsOver(cgroup ?? '', total, read)]);
  const bounds = [{ total, free: Number(/MemAvailable: +(\d+)/.exec(meminfo)?.[1]) * KiB }, ...limits];
  return { total: Math.min(...bounds.map(({ total }) => total)), free: Math.min(...bounds.map(({ free }) => free)) };
}

/** `sharedMemory`, as of a moment ago. Each create asks twice, and a reading takes a dozen files. */
export function createMemoryGauge(cgroup: string | undefined): () => Promise<Memory> {
  let latest: { at: number; memory: Promise<Memory> } | undefined;
  return () => {
    const [now, before] = [performance.now(), latest];
    if (before && now - before.at < READING_MS.fresh) return before.memory;
    latest = { at: now, memory: sharedMemory(cgroup) };
    return before && now - before.at < READING_MS.usable ? before.memory : latest.memory;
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
