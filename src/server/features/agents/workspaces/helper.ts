import { posix } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import type { StartExec } from '../../../../api/execs.js';
import { MiB } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import { DEFAULT_USER } from '../../../../protocol/paths.js';
import { GrowableBuffer } from '../../../platform/util/growable-buffer.js';
import type { SharedFolder } from '../../../runtime/driver.js';
import type { BoxRequest } from '../../../sandbox/boxes/settings.js';
import { type BoxClient, openHelperBox, quoted } from '../../../sandbox/execs/box-client.js';
import type { Asker, WorkspaceContext } from './context.js';
import { isInside, type Place } from './places.js';

const TIMEOUT_SECONDS = 120;
/** For a search of a whole folder, which may hold hundreds of repos. */
const SEARCH_TIMEOUT_SECONDS = 600;
const SAID = '/tmp/sandpen-said';
export const SAID_BYTES = 16 * MiB;
/** A script that exits with this has said, on stderr, what is wrong and then what to do. */
const REFUSED = 65;

/** What a repo's own config could have git run. In a helper box that would be harmless, but it could hang or lie. */
const GIT = `export GIT_OPTIONAL_LOCKS=0 GIT_DISCOVERY_ACROSS_FILESYSTEM=1
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.quotePath=false -c safe.directory='*' "$@"; }
refuse() { printf '%s\\n%s' "$1" "$2" >&2; exit ${REFUSED}; }`;

/** A throwaway box that sees only these folders. Unless the settings say otherwise, it has no network and no secret. */
export function openHelper(context: WorkspaceContext, asker: Asker, folders: SharedFolder[], settings?: BoxRequest) {
  return openHelperBox(context, asker, { image: 'host', ...settings, folders });
}

/** Runs bash, and returns all that it prints, or throws. `what` completes "Sandpen could not". */
export async function runScript(bench: BoxClient, what: string, script: string, ...args: string[]): Promise<string> {
  return requireWhole(what, await runScriptHead(bench, what, script, ...args));
}

/** As `runScript`, but returns only the first `SAID_BYTES` or so. */
export function runScriptHead(bench: BoxClient, what: string, script: string, ...args: string[]): Promise<string> {
  return run(bench, what, { command: bash(script, args) });
}

/** As `runScript`, but no file's mode hinders it, so an agent hides nothing by chmod. What it makes is still the user's. */
export async function runScriptUnhindered(bench: BoxClient, what: string, script: string, ...args: string[]) {
  const ids = [`--reuid=${DEFAULT_USER.uid}`, `--regid=${DEFAULT_USER.gid}`, '--clear-groups'];
  const capability = ['--inh-caps=+dac_override', '--ambient-caps=+dac_override'];
  const command = ['setpriv', ...ids, ...capability, ...bash(script, args)];
  const asked = { command, user: 'root', env: { HOME: DEFAULT_USER.home } };
  return requireWhole(what, await run(bench, what, asked, SEARCH_TIMEOUT_SECONDS));
}

function requireWhole(what: string, said: string): string {
  if (Buffer.byteLength(said) < SAID_BYTES) return said;
  const message = `Sandpen could not ${what}: the answer is over ${formatSize(SAID_BYTES)}.`;
  throw new SandpenError('too_large', message, 'Remove files that are not needed.');
}

function bash(script: string, args: string[]): string[] {
  return ['bash', '-ec', `${GIT}\nexec >${SAID}\n${script}`, 'bash', ...args];
}

async function run(bench: BoxClient, what: string, asked: StartExec, timeout = TIMEOUT_SECONDS): Promise<string> {
  const { exit_code, stderr, message } = await bench.exec({ ...asked, timeout });
  if (exit_code === REFUSED) {
    const [hint, ...lines] = stderr.slice(-5000).split('\n').reverse();
    throw new SandpenError('wrong_state', lines.reverse().join('\n'), hint);
  }
  if (exit_code !== 0) throw new SandpenError('file_error', `Sandpen could not ${what}.${quoted(message ?? stderr)}`);

  const said = new GrowableBuffer();
  for await (const chunk of await bench.open(SAID)) {
    said.add(chunk);
    if (said.bytes.length >= SAID_BYTES) break;
  }
  return said.bytes.toString();
}

/** Follows a path's links as the box does, and refuses one that ends outside the place. */
export async function pathWithin(bench: BoxClient, { root }: Place, path: string): Promise<string> {
  const asked = posix.resolve(root, path);
  const real = isInside(asked, root) && (await runScript(bench, `find ${path}`, 'realpath -mz -- "$1"', asked));
  if (real && isInside(real.slice(0, -1), root)) return real.slice(0, -1);
  throw new SandpenError('forbidden', `${path} leads out of the workspace.`, 'Name a path within it.');
}
