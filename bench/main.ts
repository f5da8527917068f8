import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { availableParallelism, cpus, release, tmpdir } from 'node:os';
import { join } from 'node:path';
import { disposable, disposeAll } from './cleanup.js';
import { timed } from './measure.js';
import { options } from './options.js';
import { MACHINE_PREFIX, publish } from './publish.js';
import { formatRow, type Suite, TABLE_HEAD } from './rows.js';

/** Each is loaded only if it runs, since some import the whole server. */
type Suites = Record<string, () => Promise<Suite>>;

const CORE: Suites = {
  pool: async () => (await import('./create.js')).benchPool,
  environment: async () => (await import('./create.js')).benchEnvironment,
  image: async () => (await import('./create.js')).benchImage,
  cold: async () => (await import('./create.js')).benchCold,
  command: async () => (await import('./command.js')).benchCommand,
  burst: async () => (await import('./burst.js')).benchBurst,
  fairness: async () => (await import('./burst.js')).benchFairness,
  memory: async () => (await import('./memory.js')).benchMemory,
  cpu: async () => (await import('./cpu.js')).benchCpu,
  cli: async () => (await import('./command.js')).benchCli,
  output: async () => (await import('./bytes.js')).benchOutput,
  files: async () => (await import('./bytes.js')).benchSmallFiles,
};

const USUAL: Suites = {
  ...CORE,
  jobs: async () => (await import('./burst.js')).benchJobs,
  gigabyte: async () => (await import('./bytes.js')).benchLargeFile,
  kills: async () => (await import('./kills.js')).benchKills,
  crowd: async () => (await import('./crowd.js')).benchCrowd,
  peers: async () => (await import('./peers.js')).benchPeers,
  volume: async () => (await import('./volume.js')).benchVolume,
  network: async () => (await import('./network.js')).benchNetwork,
  lasting: async () => (await import('./lasting.js')).benchLasting,
  checkpoint: async () => (await import('./checkpoint.js')).benchCheckpoint,
  skills: async () => (await import('./skills.js')).benchSkills,
  terminals: async () => (await import('./terminals.js')).benchTerminals,
  builds: async () => (await import('./builds.js')).benchBuilds,
  e2b: async () => (await import('./e2b.js')).benchE2b,
  mcp: async () => (await import('./mcp.js')).benchMcp,
  code: async () => (await import('./code.js')).benchCode,
  scale: async () => (await import('./scale.js')).benchScale,
};

/** The cluster's suite installs into whatever cluster kubectl points at, so it runs only when it is named. */
const SUITES: Suites = { ...USUAL, cluster: async () => (await import('./cluster.js')).benchCluster };

/** What the later suites run, with Debian's package for each. The first suite looks for Podman. */
const PROGRAMS: Record<string, Record<string, string>> = {
  peers: { bwrap: 'bubblewrap', socat: 'socat', rg: 'ripgrep' },
  builds: { buildah: 'buildah', busybox: 'busybox-static' },
};

/** A run must not fail for want of one after several minutes. */
function requirePrograms(suites: string[]): void {
  const missing = suites
    .flatMap((name) => Object.entries(PROGRAMS[name] ?? {}))
    .filter(([program]) => spawnSync('sh', ['-c', `command -v ${program}`]).status !== 0);
  if (missing.length > 0) throw new Error(`Run: sudo apt-get install ${missing.map(([, name]) => name).join(' ')}`);
}

function choose(name: string): [string, Suites[string]][] {
  if (name === 'core') return Object.entries(CORE);
  const suite = SUITES[name];
  if (!suite) throw new Error(`There is no suite ${name}. There are: core, ${Object.keys(SUITES).join(', ')}.`);
  return [[name, suite]];
}

async function runSuite(suite: Suite): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-bench-'));
  await using _ = disposable(() => rm(folder, { recursive: true }));
  for await (const row of suite(folder)) console.log(formatRow(row));
}

async function measure(): Promise<void> {
  const chosen = options.suites.length > 0 ? options.suites.flatMap(choose) : Object.entries(USUAL);
  if (process.getuid?.() !== 0) throw new Error('Run the benchmark as root, so that both sides have their limits.');
  requirePrograms(chosen.map(([name]) => name));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => disposeAll().then(() => process.exit(1)));
  const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, with Linux ${release().split('-')[0]}`;
  console.log(`${MACHINE_PREFIX}${machine} and Node ${process.versions.node}.\n\n${TABLE_HEAD}`);
  try {
    for (const [name, load] of chosen) {
      const ms = await timed(async () => runSuite(await load()));
      console.error(`${name} took ${Math.round(ms / 1000)} s`);
    }
  } finally {
    await disposeAll();
  }
}

if (options.publish) publish(readFileSync(options.publish, 'utf8'));
else await measure();
