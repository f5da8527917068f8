import { defineConfig } from 'vitest/config';

const files = (...names: string[]) => names.map((name) => `test/${name}.test.ts`);
const core = files('commands', 'files', 'lifecycle', 'isolation', 'sessions', 'crashes', 'image-boxes');
/** These run again with the server set up in other ways. */
const main = [...core, ...files('shutdown', 'layers', 'environments', 'skill-runs', 'usage')];

// The timeouts only catch hangs. Speed is the benchmark's business.
const shared = { testTimeout: 90_000, hookTimeout: 90_000, expect: { poll: { timeout: 40_000, interval: 50 } } };
const project = (name: string, test: object) => ({ extends: true as const, test: { name, ...test } });

export default defineConfig({
  oxc: { target: 'node20' },
  test: {
    ...shared,
    maxWorkers: 3,
    setupFiles: ['test/support/seed.ts'],
    projects: [
      project('unit', { include: ['src/**/*.test.ts', 'test/state/*.test.ts'] }),
      project('boxes', { include: ['test/*.test.ts'] }),
      project('terminals', { include: ['test/terminals/*.test.ts'] }),
      project('ordinary-user', {
        include: [...main, ...files('leftovers', 'terminals/shell', 'terminals/workspaces', 'terminals/host-git')],
        provide: { ordinaryUser: true },
      }),
      project('postgres', {
        include: [
          'src/server/platform/database/*.test.ts',
          ...main,
          ...files('access', 'routes', 'data/retention', 'data/kept-output', 'terminals/shell', 'terminals/cronjobs'),
        ],
        globalSetup: 'test/support/postgres.ts',
      }),
      project('servers', {
        include: [
          'test/servers/*.test.ts',
          'src/server/platform/blobs/blobs.test.ts',
          ...files('storage', 'damage', 'skill-runs'),
        ],
        globalSetup: ['test/support/postgres.ts', 'test/support/s3.ts'],
        testTimeout: 300_000,
      }),
      project('gvisor', {
        include: core,
        provide: { runtime: 'runsc' },
        setupFiles: ['test/support/gvisor.ts'],
        testTimeout: 300_000,
      }),
      project('data', { include: ['test/data/*.test.ts'], testTimeout: 240_000, hookTimeout: 240_000 }),
      project('manual', { include: ['test/manual/*.test.ts'], testTimeout: 240_000 }),
      project('record', { include: ['test/released/record.ts'], testTimeout: 240_000 }),
      project('faults', {
        include: ['test/faults/*.test.ts'],
        exclude: files('faults/soak'),
        testTimeout: 240_000,
        hookTimeout: 240_000,
      }),
      project('soak', { include: files('faults/soak') }),
      project('mcp', { include: ['test/mcp/*.test.ts'] }),
      project('e2b', { include: ['test/e2b/*.test.ts'] }),
      project('console', { include: ['test/console/*.test.ts'] }),
      project('e2b-servers', {
        include: ['test/e2b/servers/*.test.ts'],
        globalSetup: ['test/support/postgres.ts', 'test/support/s3.ts'],
      }),
      project('agents', {
        include: ['test/agents/*.test.ts'],
        globalSetup: 'test/support/agents.ts',
        testTimeout: 600_000,
        hookTimeout: 600_000,
      }),
      project('contract', { include: ['test/contract/*.test.ts'] }),
      project('cluster', {
        include: ['test/contract/*.test.ts', 'test/cluster/*.test.ts'],
        globalSetup: 'test/cluster/setup.ts',
        // They share one cluster, and some of them break it on purpose.
        fileParallelism: false,
        testTimeout: 400_000,
        hookTimeout: 400_000,
        expect: { poll: { timeout: 120_000, interval: 250 } },
      }),
      project('vm', { include: ['test/vm/*.test.ts'], testTimeout: 900_000, hookTimeout: 1_800_000 }),
      project('install', { include: ['test/slow/*.test.ts'], testTimeout: 600_000, hookTimeout: 600_000 }),
    ],
  },
});
