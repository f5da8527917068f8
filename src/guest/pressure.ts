import { existsSync, readFileSync } from 'node:fs';
import { LIMITS, MiB } from '../api/limits.js';
import type { GuestExit } from '../protocol/guest.js';
import { listPids } from './processes.js';

const CGROUP = '/sys/fs/cgroup';

/** Where cgroup v2, and else v1, counts the kernel's kills in this box, and the times that the box met its own limit. */
const COUNTERS = [
  { kills: 'memory.events', limitHits: ['memory.events'], pattern: /^oom (\d+)/m },
  {
    kills: 'memory/memory.oom_control',
    limitHits: ['memory/memory.failcnt', 'memory/memory.memsw.failcnt'],
    pattern: /^(\d+)/,
  },
].find(({ kills }) => existsSync(`${CGROUP}/${kills}`));

const limitFiles = COUNTERS?.limitHits.filter((file) => existsSync(`${CGROUP}/${file}`)) ?? [];

function count(file: string, pattern: RegExp): number {
  return Number(pattern.exec(readFileSync(`${CGROUP}/${file}`, 'latin1'))?.[1] ?? 0);
}

function readCounters(): { kills: number; limitHits: number } {
  if (!COUNTERS) return { kills: 0, limitHits: 0 };
  return {
    kills: count(COUNTERS.kills, /^oom_kill (\d+)/m),
    limitHits: limitFiles.reduce((sum, file) => sum + count(file, COUNTERS.pattern), 0),
  };
}

/**
 * On cgroup v1, Linux 6.18 counts no hit of the limit on memory and swap together. Its peak still shows one, though not
 * when it was. Hits of the limit on memory alone are counted, and a busy box can have some while a resize lifts the other.
 */
function hasUncountedHit(): boolean {
  const memsw = (name: string) => count(`memory/memory.memsw.${name}`, /^(\d+)/);
  if (!limitFiles.includes('memory/memory.memsw.failcnt') || memsw('failcnt') > 0) return false;
  return memsw('max_usage_in_bytes') > memsw('limit_in_bytes') - MiB;
}

/** Call it before a command starts. The result names the shortage, if any, that may have made the command fail. */
export function watchPressure(): () => GuestExit['reason'] {
  const before = readCounters();
  return () => {
    const after = readCounters();
    if (after.kills > before.kills) {
      const hasMetLimit = after.limitHits > before.limitHits || hasUncountedHit();
      return hasMetLimit ? 'out_of_memory' : 'host_out_of_memory';
    }
    return listPids().length >= LIMITS.processes * 0.9 ? 'process_limit' : null;
  };
}
