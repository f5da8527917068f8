import { totalmem } from 'node:os';
import { expect, test } from 'vitest';
import { sharedMemory } from './memory.js';

const reader = (files) => (path: string) => ({ '/proc/meminfo': 'MemAvailable:  8 kB', ...files })[path];

test('the tightest cgroup above the boxes counts, less the cache that it can drop', () => {
  const v2 = reader({
    '/sys/fs/cgroup/a/b/memory.max': 'max\n',
    '/sys/fs/cgroup/a/memory.max': '1000\n',
    '/sys/fs/cgroup/a/memory.current': '900\n',
    '/sys/fs/cgroup/a/memory.stat': 'file 700\nshmem 400\ninactive_file 200\nactive_file 100\n',
  });
  expect(sharedMemory('/sys/fs/cgroup/a/b', v2)).toEqual({ total: 1000, free: 400 });
  expect(sharedMemory('/sys/fs/cgroup/other', v2)).toEqual({ total: totalmem(), free: 8192 });
});
