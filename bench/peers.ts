import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { compare, expectOutput } from './measure.js';
import { run, timeToOutput } from './programs.js';
import { type Row, timesAsFast } from './rows.js';
import { NODE_VERSION, startServer, timeCreate } from './server.js';

const SANDBOX_RUNTIME = '@anthropic-ai/sandbox-runtime@0.0.78';
const BUBBLEWRAP = [
  ...['bwrap', '--unshare-all', '--ro-bind', '/usr', '/usr', '--proc', '/proc', '--dev', '/dev', '--tmpfs', '/tmp'],
  ...['bin', 'lib', 'lib64'].flatMap((name) => ['--symlink', `usr/${name}`, `/${name}`]),
];

/**
 * As a library it starts its proxies once, as Sandpen does its server. Each line in is a command. The command prints
 * straight to the benchmark, and an empty line follows once it has ended.
 */
const DRIVER = `import { execSync } from 'node:child_process';
import { createInterface } from 'node:readline';
import { SandboxManager } from '@anthropic-ai/sandbox-runtime';
await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ['.'], denyWrite: [] },
});
console.log();
for await (const line of createInterface({ input: process.stdin })) {
  execSync(await SandboxManager.wrapWithSandbox(line), { stdio: ['ignore', 'inherit', 'inherit'] });
  console.log();
}
await SandboxManager.reset();`;

async function startSandboxRuntime(folder: string): Promise<{ timeToOutput(): Promise<number> } & AsyncDisposable> {
  mkdirSync(folder);
  await run(['npm', 'install', '--prefix', folder, '--ignore-scripts', '--no-audit', '--no-fund', SANDBOX_RUNTIME]);
  writeFileSync(join(folder, 'driver.mjs'), DRIVER);
  const offline = ['--net', 'sh', '-c', 'ip link set lo up && exec "$0" driver.mjs', process.execPath];
  const env = { PATH: process.env.PATH, HOME: folder };
  const child = spawn('unshare', offline, { cwd: folder, env, stdio: ['pipe', 'pipe', 'inherit'] });
  const [lines, exited] = [createInterface({ input: child.stdout })[Symbol.asyncIterator](), once(child, 'exit')];
  await lines.next();
  return {
    async timeToOutput() {
      const began = performance.now();
      child.stdin.write(`${NODE_VERSION.join(' ')}\n`);
      expectOutput((await lines.next()).value ?? '', 'v');
      const ms = performance.now() - began;
      await lines.next();
      return ms;
    },
    async [Symbol.asyncDispose]() {
      child.stdin.end();
      await exited;
    },
  };
}

/** Neither peer has limits, a disk of its own or anything that outlives the command. */
export async function* benchPeers(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  await using runtime = await startSandboxRuntime(join(folder, 'peer'));
  const [ours, bubblewrap, library] = await compare(
    30,
    () => timeCreate(server),
    () => server.settle().then(() => timeToOutput([...BUBBLEWRAP, ...NODE_VERSION], 'v')),
    () => server.settle().then(runtime.timeToOutput),
  );
  yield timesAsFast('From the pool, beside the floor', 'bubblewrap', [ours, bubblewrap]);
  yield timesAsFast('From the pool, beside a library', '`sandbox-runtime`', [ours, library]);
}
