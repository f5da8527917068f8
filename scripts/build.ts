import { execFile } from 'node:child_process';
import { chmod, copyFile, mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { type BuildOptions, build, type Plugin } from 'esbuild';
import { pack } from 'tar-stream';
import manifest from '../package.json' with { type: 'json' };
import { buildConsole } from './console.js';
import { declareTypes } from './declarations.js';
import { finishGuest } from './guest.js';
import { bunNotice, noticesFor } from './notices.js';
import { buildWheel } from './python/wheel.js';

const DRAFT = `.setup/dist-${process.pid}`;
const LOCAL_DRIVER = 'src/server/runtime/local';
const PERL = (await readdir(LOCAL_DRIVER, { recursive: true })).filter((path) => /\.p[lm]$/.test(path));
const WORKSPACES = 'src/server/features/agents/workspaces';
const BASH = (await readdir(WORKSPACES)).filter((name) => name.endsWith('.bash'));
const KERNELS = 'src/guest/interpreter/kernels';
const COPIED = [
  ...(await readdir(KERNELS)).filter((name) => /\.(py|bash)$/.test(name)).map((name) => join(KERNELS, name)),
  ...BASH.map((name) => join(WORKSPACES, name)),
  ...PERL.map((path) => join(LOCAL_DRIVER, path)),
  'src/server/resources/bundles/shim.sh',
  'src/server/features/recipes/data.Dockerfile',
  'src/server/features/recipes/desktop.Dockerfile',
  'src/server/features/sessions/sandpen-skill.md',
  'src/server/features/agents/adapters/terminal.bashrc',
  'src/server/frontends/dispatch/sandpen-dispatch-skill.md',
];

/** The CLI loads these only to start a server, and the client's tarball leaves them out. */
const serverApart: Plugin = {
  name: 'server-apart',
  setup(builder) {
    builder.onResolve({ filter: /\/server\/(main|host)\.js$/ }, ({ path }) => ({
      path: path.endsWith('host.js') ? './host.js' : './server.js',
      external: true,
    }));
  },
};

/** The CLI and the server both load this on first use. */
const mcpApart: Plugin = {
  name: 'mcp-apart',
  setup(builder) {
    builder.onResolve({ filter: /\/mcp\/index\.js$/ }, () => ({ path: './mcp.js', external: true }));
  },
};

/** The server loads this only for `--driver kubernetes`. */
const kubernetesApart: Plugin = {
  name: 'kubernetes-apart',
  setup(builder) {
    builder.onResolve({ filter: /^\.\/client\.js$/ }, ({ resolveDir }) =>
      resolveDir.endsWith('runtime/kubernetes') ? { path: './kubernetes.js', external: true } : undefined,
    );
  },
};

/** The server loads this only if it is to send traces. */
const tracingApart: Plugin = {
  name: 'tracing-apart',
  setup(builder) {
    builder.onResolve({ filter: /\/tracing-sdk\.js$/ }, () => ({ path: './tracing.js', external: true }));
  },
};

/** Few commands need these, and each start of the CLI would pay for reading them. */
const SELDOM_USED: Record<string, string> = {
  '@clack/prompts': 'prompts.cjs',
  'tar-stream': 'tar.cjs',
  minimatch: 'minimatch.cjs',
  '@balena/dockerignore': 'dockerignore.cjs',
  'jsonc-parser': 'jsonc.cjs',
};

const seldomUsedApart: Plugin = {
  name: 'seldom-used-apart',
  setup(builder) {
    builder.onResolve({ filter: /^[^.]/ }, ({ path }) =>
      SELDOM_USED[path] ? { path: `./${SELDOM_USED[path]}`, external: true } : undefined,
    );
  },
};

/** Commander loads this module for subcommands that are programs of their own, and the CLI has none. */
const commanderWithoutSpawn: Plugin = {
  name: 'commander-without-spawn',
  setup(builder) {
    builder.onResolve({ filter: /^node:child_process$/ }, ({ path, importer }) =>
      importer.includes('node_modules/commander/') ? { path, namespace: 'unused' } : undefined,
    );
    builder.onLoad({ filter: /./, namespace: 'unused' }, () => ({ contents: '' }));
  },
};

const esm: BuildOptions = {
  format: 'esm',
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
};

// CommonJS starts sooner, which matters for the two programs that start often. Without the dashes in its first line,
// Node would act on an --env-file that is meant for the CLI.
const BUNDLES: Record<string, [entry: string, options: BuildOptions]> = {
  'cli.cjs': ['src/cli/start.ts', { format: 'cjs', banner: { js: '#!/usr/bin/env -S node --' } }],
  'commands.cjs': [
    'src/cli/main.ts',
    {
      format: 'cjs',
      plugins: [serverApart, mcpApart, seldomUsedApart, commanderWithoutSpawn],
      minify: true,
      lineLimit: 200,
      // Node's own modules then load without its ES module loader.
      supported: { 'dynamic-import': false },
      define: { 'import.meta.url': 'own.url' },
      banner: {
        js: "'use strict'; const own = { get url() { return require('node:url').pathToFileURL(__filename); } };",
      },
    },
  ],
  ...Object.fromEntries(
    Object.entries(SELDOM_USED).map(([entry, name]) => [name, [entry, { format: 'cjs', minify: true }]]),
  ),
  'guest.cjs': [
    'src/guest/main.ts',
    { format: 'cjs', target: 'esnext', external: ['bun:ffi', 'bun:sqlite'], supported: { 'dynamic-import': false } },
  ],
  'interpreter.cjs': ['src/guest/interpreter/main.ts', { format: 'cjs', target: 'esnext', external: ['bun:ffi'] }],
  'desktop.cjs': ['src/guest/desktop/main.ts', { format: 'cjs', target: 'esnext' }],
  'javascript.cjs': [join(KERNELS, 'javascript.ts'), { format: 'cjs', target: 'node16' }],
  'sdk.js': ['src/sdk/index.ts', esm],
  'mcp.js': ['src/mcp/index.ts', { ...esm, minify: true }],
  'kubernetes.js': ['src/server/runtime/kubernetes/client.ts', { ...esm, minify: true }],
  'tracing.js': ['src/server/platform/tracing-sdk.ts', { ...esm, minify: true }],
  'check.js': ['src/server/features/skills/check/worker.ts', esm],
  'guard.js': ['src/server/runtime/local/guard-thread.ts', esm],
  'system-files.js': ['src/server/runtime/local/system-files-thread.ts', esm],
  'scrub.js': ['src/server/runtime/local/scrub-main.ts', esm],
  'sidecar.js': ['src/sidecar/main.ts', esm],
  'host.js': ['src/server/host.ts', esm],
  'server.js': [
    'src/server/main.ts',
    { ...esm, plugins: [mcpApart, kubernetesApart, tracingApart], external: Object.keys(manifest.dependencies) },
  ],
};

/** What the client's tarball has beside the CLI. */
const CLIENT_BUNDLES = ['commands.cjs', 'sdk.js', 'mcp.js', ...Object.values(SELDOM_USED)];

/** Returns the paths of the files whose code is in the bundle. */
async function bundle(name: string, [entry, options]: [string, BuildOptions]): Promise<string[]> {
  const { metafile } = await build({
    entryPoints: [entry],
    outfile: join(DRAFT, name),
    bundle: true,
    platform: 'node',
    target: 'node20',
    // Its main file loads the others in a way that no bundler can follow.
    alias: { 'jsonc-parser': 'jsonc-parser/lib/esm/main.js' },
    ...options,
    metafile: true,
  });
  const inputs = Object.values(metafile.outputs).flatMap((output) => Object.entries(output.inputs));
  return inputs.filter(([, { bytesInOutput }]) => bytesInOutput > 0).map(([path]) => path);
}

/** The SDK and the CLI, without the server. With no dependencies, it installs where no registry can be reached. */
async function packClient(notices: Record<string, string>): Promise<void> {
  const { name, version, description, license, type, engines, bin, exports } = manifest;
  const archive = pack();
  const add = (path: string, content: string | Buffer) =>
    archive.entry({ name: `package/${path}`, mtime: new Date(0) }, content);
  add('package.json', JSON.stringify({ name, version, description, license, type, engines, bin, exports }));
  add('LICENSE', await readFile('LICENSE'));
  for (const [file, text] of Object.entries(notices)) add(`dist/${file}`, text);
  const types = (await readdir(DRAFT, { recursive: true })).filter((path) => path.endsWith('.d.ts'));
  // Agents often live on Alpine, whose env has no -S.
  add('dist/cli.cjs', (await readFile(join(DRAFT, 'cli.cjs'), 'utf8')).replace('-S node --', 'node'));
  for (const path of [...CLIENT_BUNDLES, ...types]) add(`dist/${path}`, await readFile(join(DRAFT, path)));
  archive.finalize();
  await writeFile(join(DRAFT, 'client.tgz'), gzipSync(await buffer(archive as AsyncIterable<Buffer>)));
}

await mkdir(DRAFT, { recursive: true });
try {
  const [bundles, inTypes, inConsole] = await Promise.all([
    Promise.all(Object.entries(BUNDLES).map(async ([name, how]) => ({ name, inputs: await bundle(name, how) }))),
    declareTypes(join(DRAFT, 'types')),
    buildConsole(join(DRAFT, 'console')),
    buildWheel().then((wheel) => writeFile(join(DRAFT, 'client.whl'), wheel)),
    ...COPIED.map((path) => copyFile(path, join(DRAFT, basename(path)))),
  ]);
  await promisify(execFile)(process.execPath, ['--import=tsx', 'scripts/code-cache.ts', DRAFT]);
  await chmod(join(DRAFT, 'cli.cjs'), 0o755);
  await finishGuest(DRAFT);

  const inClient = bundles.filter(({ name }) => name === 'cli.cjs' || CLIENT_BUNDLES.includes(name));
  await packClient(await noticesFor([...inClient.flatMap(({ inputs }) => inputs), ...inTypes]));
  const notices = await noticesFor(
    [...bundles.flatMap(({ inputs }) => inputs), ...inTypes, ...inConsole],
    [await bunNotice()],
  );
  for (const [name, text] of Object.entries(notices)) await writeFile(join(DRAFT, name), text);

  // File by file, so that a server which is running never finds one missing.
  await mkdir('dist', { recursive: true });
  for (const folder of ['dist/types', 'dist/console']) await rm(folder, { recursive: true, force: true });
  const built = (await readdir(DRAFT)).filter((name) => name !== 'package.json');
  for (const name of built) await rename(join(DRAFT, name), join('dist', name));
  // `npm pack` would ship what an earlier build left.
  for (const name of await readdir('dist'))
    if (!built.includes(name)) await rm(join('dist', name), { recursive: true });
} finally {
  await rm(DRAFT, { recursive: true });
}
