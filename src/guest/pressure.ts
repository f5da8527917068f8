import { existsSync, readFileSync } from 'node:fs';
import { LIMITS } from '../contract/limits.js';
import { listPids } from './processes.js';

const memoryEvents = ['/sys/fs/cgroup/memory.events', '/sys/fs/cgroup/memory/memory.oom_control'].find(existsSync);

/** How many processes the kernel has killed in this box for want of memory. */
export function countOomKills(): number {
  return memoryEvents ? Number(/^oom_kill (\d+)/m.exec(readFileSync(memoryEvents, 'latin1'))?.[1] ?? 0) : 0;
}

export function nearProcessLimit(): boolean {
  return listPids().length >= LIMITS.processes * 0.9;
}
