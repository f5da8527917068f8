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
import type { Requester, WorkspaceContext } from './context.js';
import { isInside, type Place } from './places.js';

const TIMEOUT_SECONDS = 120;
/** For a search of a whole folder, which may hold hundreds of repos. */
const SEARCH_TIMEOUT_SECONDS = 600;
const OUTPUT_FILE = '/tmp/sandpen-output';
export const MAX_OUTPUT_BYTES = 16 * MiB;
/** A script that exits with this has printed an error's message on stderr, with its hint on the last line. */
const REFUSED = 65;

/** Turns off the programs that a repo's config can have git run. They could not escape, but could hang or fake a result. */
const GIT = `export GIT_OPTIONAL_LOCKS=0 GIT_DISCOVERY_ACROSS_FILESYSTEM=1
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.quotePath=false -c safe.directory='*' "$@"; }
refuse() { printf '%s\\n%s' "$1" "$2" >&2; exit ${REFUSED}; }`;

/** A throwaway box that sees only these folders. Unless the settings say otherwise, it has no network and no secret. */
export function openHelper(
  context: WorkspaceContext,
  requester: Requester,
  folders: SharedFolder[],
  settings?: BoxRequest,
) {
  return openHelperBox(context, requester, { image: 'host', ...settings, folders });
}

/** Runs bash, and returns all that it prints, or throws. `what` completes "Sandpen could not". */
export async function runScript(client: BoxClient, what: string, script: string, ...args: string[]): Promise<string> {
  return requireWhole(what, await runScriptHead(client, what, script, ...args));
}

/** As `runScript`, but returns only the first `MAX_OUTPUT_BYTES` or so. */
export function runScriptHead(client: BoxClient, what: string, script: string, ...args: string[]): Promise<string> {
  return run(client, what, { command: bash(script, args) });
}

/** As `runScript`, but it ignores file modes, so an agent hides nothing by chmod. New files still belong to the user. */
export async function runScriptIgnoringModes(client: BoxClient, what: string, script: string, ...args: string[]) {
  const ids = [`--reuid=${DEFAULT_USER.uid}`, `--regid=${DEFAULT_USER.gid}`, '--clear-groups'];
  const capability = ['--inh-caps=+dac_override', '--ambient-caps=+dac_override'];
  const command = ['setpriv', ...ids, ...capability, ...bash(script, args)];
  const asked = { command, user: 'root', env: { HOME: DEFAULT_USER.home } };
  return requireWhole(what, await run(client, what, asked, SEARCH_TIMEOUT_SECONDS));
}

function requireWhole(what: string, output: string): string {
  if (Buffer.byteLength(output) < MAX_OUTPUT_BYTES) return output;
  const message = `Sandpen could not ${what}: the answer is over ${formatSize(MAX_OUTPUT_BYTES)}.`;
  throw new SandpenError('too_large', message, 'Remove files that are not needed.');
}

function bash(script: string, args: string[]): string[] {
  return ['bash', '-ec', `${GIT}\nexec >${OUTPUT_FILE}\n${script}`, 'bash', ...args];
}

async function run(client: BoxClient, what: string, asked: StartExec, timeout = TIMEOUT_SECONDS): Promise<string> {
  const { exit_code, stderr, message } = await client.exec({ ...asked, timeout });
  if (exit_code === REFUSED) {
    const [hint, ...lines] = stderr.slice(-5000).split('\n').reverse();
    throw new SandpenError('wrong_state', lines.reverse().join('\n'), hint);
  }
  if (exit_code !== 0) throw new SandpenError('file_error', `Sandpen could not ${what}.${quoted(message ?? stderr)}`);

  const output = new GrowableBuffer();
  for await (const chunk of await client.open(OUTPUT_FILE)) {
    output.add(chunk);
    if (output.bytes.length >= MAX_OUTPUT_BYTES) break;
  }
  return output.bytes.toString();
}

/** Follows a path's links as the box does, and refuses one that ends outside the place. */
export async function pathWithin(client: BoxClient, { root }: Place, path: string): Promise<string> {
  const asked = posix.resolve(root, path);
  const real = isInside(asked, root) && (await runScript(client, `find ${path}`, 'realpath -mz -- "$1"', asked));
  if (real && isInside(real.slice(0, -1), root)) return real.slice(0, -1);
  throw new SandpenError('forbidden', `${path} leads out of the workspace.`, 'Name a path within it.');
}
