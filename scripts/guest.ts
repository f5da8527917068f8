import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { copyFile, mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import manifest from '../package.json' with { type: 'json' };
import { COMPILED_COMMAND, GUEST_COMMAND, SMALL_HEAP, startsOf } from '../src/guest/start.js';
import { COMPILED_GUEST } from '../src/protocol/paths.js';

const SCRIPT = 'guest.cjs';
/** Bun runs these as the box's user, and would keep in that user's home what it had to transpile. */
const SERVICES = ['interpreter.cjs', 'desktop.cjs'];
const KEPT = '.setup/compiled-guest';

/** Where Bun does not run, npm installs none, and only the client can be used. */
const BUN = Object.keys(manifest.optionalDependencies)
  .map((name) => resolve('node_modules', name, 'bin/bun'))
  .find(existsSync);

type Bun = (...args: string[]) => Promise<{ stdout: string }>;

/** It takes as long as the rest of the build, so the result is kept for as long as the script and Bun stay the same. */
async function compile(bun: Bun, folder: string): Promise<void> {
  const flags = ['--compile', '--aot', '--no-compile-runtime', '--minify', `--compile-exec-argv=${SMALL_HEAP}`];
  const hash = createHash('sha256').update(`${(await bun('--revision')).stdout} ${flags}`);
  const kept = join(KEPT, hash.update(await readFile(join(folder, SCRIPT))).digest('hex'));
  const program = join(folder, COMPILED_GUEST.file);
  if (!existsSync(kept)) {
    await bun('build', SCRIPT, ...flags, `--outfile=${COMPILED_GUEST.file}`);
    await rm(KEPT, { recursive: true, force: true });
    await mkdir(KEPT);
    await rename(program, kept);
  }
  await copyFile(kept, program);
}

/** Adds to the guest's script in that folder its machine code, its bytecode, and how each is started. Transpiles its services. */
export async function finishGuest(folder: string): Promise<void> {
  const writeStarts = (name: string, command: string[]) =>
    writeFile(join(folder, name), `${JSON.stringify(startsOf(command), null, 2)}\n`);
  await writeStarts('guest-start.json', GUEST_COMMAND);
  if (!BUN) return;
  const bun: Bun = (...args) => promisify(execFile)(BUN, args, { cwd: folder });
  if (process.arch === COMPILED_GUEST.arch) {
    await compile(bun, folder);
    await writeStarts(COMPILED_GUEST.startFile, COMPILED_COMMAND);
  }
  // This comes last, since it rewrites the script.
  const inPlace = ['--target=bun', '--format=cjs', '--entry-naming=[name].cjs', '--outdir=.', '--allow-overwrite'];
  await bun('build', SCRIPT, '--bytecode', '--minify', ...inPlace);
  await bun('build', ...SERVICES, ...inPlace);
}
