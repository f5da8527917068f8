import { SandpenError } from '../../../api/errors.js';
import type { ExecResult } from '../../../api/execs.js';
import { mayReceive } from '../../../api/hosts.js';
import { WORKSPACE } from '../../../protocol/paths.js';
import type { Caller } from '../../platform/calls.js';
import type { BoxRow } from '../../platform/database/schema.js';
import type { Vault } from '../../resources/vault/index.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { parseRepo, type Repo } from '../../sandbox/boxes/repo.js';
import { settingsOf } from '../../sandbox/boxes/rows.js';
import { collectResult } from '../../sandbox/execs/buffered.js';
import type { Execs } from '../../sandbox/execs/index.js';

const TIMEOUT_SECONDS = 3600;

/** The helper names the secret's variable, so neither the value nor its placeholder lands in .git/config. */
function credentialHelper({ url }: Repo, secret: string): string {
  const username = url.username ? '' : 'echo username=x-access-token; ';
  return `credential.${url.origin}.helper=!f() { [ "$1" = get ] || return 0; ${username}echo "password=$${secret}"; }; f`;
}

/** The first of these secrets that the repo's host may receive. */
export async function secretFor(
  vault: Vault,
  org_id: string,
  names: string[],
  { to }: Repo,
): Promise<string | undefined> {
  const found = await vault.find(org_id, names);
  return names.find((name) => found.some((each) => each.name === name && mayReceive(each.hosts, to)));
}

export function cloneRequest(repo: Repo, secret: string | undefined, into: string | undefined) {
  const command = [
    ...['git', 'clone', '--quiet'],
    ...(secret ? ['--config', credentialHelper(repo, secret)] : []),
    ...(repo.branch ? [`--branch=${repo.branch}`] : []),
    ...['--', repo.url.href, ...(into ? [into] : [])],
  ];
  return { command, env: { GIT_TERMINAL_PROMPT: '0' }, timeout: TIMEOUT_SECONDS, detach: true };
}

export function requireCloned({ exit_code, stderr, refused, message }: ExecResult, repo: Repo, secret?: string): void {
  if (exit_code === 0) return;
  const [refusal] = refused;
  const usual = secret
    ? `Check the URL, and the secret ${secret}.`
    : `For a private repo, pass a --secret whose host is ${repo.url.host}.`;
  const hint =
    exit_code === 127 ? 'Use an image that has git.' : refusal ? `${refusal.message} ${refusal.hint}` : usual;
  throw new SandpenError(
    'clone_failed',
    `The repo could not be cloned. ${stderr.trim().slice(-2000) || message}`,
    hint,
  );
}

/** Runs git in the box, through the firewall. Calling it again, on any server, waits for the same command. */
export type Clone = (caller: Caller, box: BoxRow, address: string, signal: AbortSignal) => Promise<void>;

export function createClone(boxes: Boxes, execs: Execs, vault: Vault): Clone {
  return async (caller, box, address, signal) => {
    const repo = parseRepo(address);
    const { secrets, snapshots } = settingsOf(box);
    const secret = await secretFor(vault, box.org_id, secrets, repo);
    // An environment may have files there already, so git names a folder beside them.
    const request = cloneRequest(repo, secret, snapshots.length > 0 ? undefined : WORKSPACE);
    const exec = await execs.start(caller, await boxes.target(caller, box.id), `e${box.id.slice(1)}`, request);
    requireCloned(await collectResult(execs, await execs.wait(exec, signal), 'utf8', signal), repo, secret);
  };
}
