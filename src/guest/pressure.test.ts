import { expect, test, vi } from 'vitest';
import { MiB } from '../api/limits.js';

const files = vi.hoisted(() => new Map<string, string>());
vi.mock('node:fs', () => ({
  existsSync: (path: string) => files.has(path),
  readFileSync: (path: string) => files.get(path),
}));
vi.mock('./processes.js', () => ({ listPids: () => [] }));

function write(values: Record<string, string | number>): void {
  for (const [name, value] of Object.entries(values)) files.set(`/sys/fs/cgroup/memory/memory.${name}`, `${value}\n`);
}

const LIMIT = 64 * MiB;

test.each([
  ['the box, by its peak', {}, { 'memsw.max_usage_in_bytes': LIMIT }, 'out_of_memory'],
  ['the box, after hits during a resize', { failcnt: 3 }, { 'memsw.max_usage_in_bytes': LIMIT }, 'out_of_memory'],
  ['the box, by its count', {}, { 'memsw.failcnt': 1 }, 'out_of_memory'],
  ['the host, below the limit', {}, {}, 'host_out_of_memory'],
  ['the host, after counted hits', { 'memsw.failcnt': 3, 'memsw.max_usage_in_bytes': LIMIT }, {}, 'host_out_of_memory'],
])('on cgroup v1, a kill is blamed on %s', async (_, before, after, reason) => {
  write({ oom_control: 'oom_kill 0', failcnt: 0, 'memsw.failcnt': 0 });
  write({ 'memsw.limit_in_bytes': LIMIT, 'memsw.max_usage_in_bytes': MiB, ...before });
  const explain = (await import('./pressure.js')).watchPressure();
  write({ oom_control: 'oom_kill 1', ...after });
  expect(explain()).toBe(reason);
});
