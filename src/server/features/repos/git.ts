import { unescape as decode } from 'node:querystring';
import type { StartExec } from '../../../api/execs.js';
import { mayReceive, placeOf } from '../../../api/hosts.js';
import { singleQuote } from '../../../api/shell-words.js';
import type { StoredSecret, Vault } from '../../resources/vault/index.js';
import type { Repo } from '../../sandbox/boxes/repo.js';

// The scripts that run git in a box. An image may have only sh and git, so they call no other program.

export type RepoSecret = Pick<StoredSecret, 'name' | 'hosts'>;

const TIMEOUT_SECONDS = 3600;
/** What `git clone --branch` cannot take: a commit, or a ref such as refs/pull/7/head. */
const NO_BRANCH = /^([\da-f]{4,64}|refs\/.+)$/i;

/**
 * `fill DIR GIT_OPTION...` fetches the submodules of a checkout, at any depth, and prints a record for each that fails.
 * It takes them one at a time, because `git submodule update` gives up at a nested repo that .gitmodules does not name.
 * If $only_path is set, it takes just those that hold that path or lie within it.
 */
export const FILL_SUBMODULES = `
export GIT_LITERAL_PATHSPECS=1

# A box has no SSH key, so such a URL becomes the same place over HTTPS.
web_url() {
  case $1 in
    ssh://* | git+ssh://* | git://*) rest=\${1#*://}; host=\${rest%%/*}; rest=\${rest#*/} ;;
    *://* | /* | *::*) printf %s "$1"; return ;;
    *:*) host=\${1%%:*}; rest=\${1#*:} ;;
    *) printf %s "$1"; return ;;
  esac
  host=\${host#*@}
  host=\${host%:*}
  case $repo_origin: in
    *://"$host":*) printf %s "$repo_origin/\${rest#/}" ;;
    *) printf %s "https://$host/\${rest#/}" ;;
  esac
}

fill() (
  cd "$1"
  shift
  [ -f .gitmodules ] || exit 0
  git config --file .gitmodules --list >/dev/null
  git config --file .gitmodules --name-only --get-regexp '^submodule\\..*\\.path$' | while IFS= read -r key; do
    path=$(git config --file .gitmodules "$key")
    git rev-parse -q --verify ":0:$path" >/dev/null || continue
    case $(git ls-files --stage -- "$path") in 160000*) ;; *) continue ;; esac
    case $above$path/ in "$only"*) ;; *) case $only in "$above$path"/*) ;; *) continue ;; esac ;; esac
    key=\${key%.path}.url
    url=
    # The repo's author chose these URLs. They may read no file of the box, and no hook runs.
    if said=$(git submodule --quiet init -- "$path" 2>&1) &&
      url=$(web_url "$(git config "$key")") &&
      git config "$key" "$url" &&
      said=$(GIT_ALLOW_PROTOCOL=http:https git -c core.hooksPath=/dev/null "$@" submodule --quiet update -- "$path" 2>&1)
    then
      # With "update = none", it stays empty.
      [ -e "./$path/.git" ] || continue
      if helper=$(git "$@" config --get-urlmatch credential.helper "$url" 2>/dev/null); then
        rest=\${url#*://}
        git -C "./$path" config "credential.\${url%%://*}://\${rest%%/*}.helper" "$helper"
      fi
      (above=$above$path/; fill "./$path" "$@")
    else
      printf 'submodule\\0%s\\0%s\\0%s\\0' "$above$path" "$url" "$said"
    fi </dev/null
  done
)
above=
only=\${only_path:+$only_path/}`;

const CLONE = `set -e
${FILL_SUBMODULES}
git clone --quiet \${own_helper:+"--config=$own_helper"} \${branch:+"--branch=$branch"} \${ref:+--no-checkout} -- "$repo_url" "$into"
cd "$into"
if [ -z "$ref" ]; then :
elif git show-ref -q --verify "refs/remotes/origin/\${ref#refs/heads/}"; then
  git checkout -qf -B "\${ref#refs/heads/}" --track "origin/\${ref#refs/heads/}"
elif commit=$(git rev-parse -q --verify "$ref^{commit}"); then git checkout -qf --detach "$commit"
# No branch leads to the head of a pull request, so the clone lacks it.
elif git fetch -q origin "$ref"; then git checkout -qf --detach FETCH_HEAD
else exit 1
fi
[ -z "$with_submodules" ] || fill . "$@"`;

/** Those of the named secrets that exist, in the order of the names. */
export async function findSecrets(vault: Vault, org_id: string, names: string[]): Promise<RepoSecret[]> {
  const found = await vault.find(org_id, names);
  return found.sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
}

/** The first of these secrets that the repo's host may receive. */
export function secretFor(secrets: RepoSecret[], { to }: Pick<Repo, 'to'>): string | undefined {
  return secrets.find(({ hosts }) => mayReceive(hosts.map(placeOf), to))?.name;
}

/** The helper names the secret's variable, so neither the value nor its placeholder lands in .git/config. */
function helperFor(origin: string, secret: string, user = 'x-access-token'): string {
  const username = singleQuote(`username=${user}`);
  return `credential.${origin}.helper=!f() { [ "$1" = get ] || return 0; printf '%s\\n' ${username} "password=$${secret}"; }; f`;
}

function ownHelper({ url }: Repo, secret: string | undefined): string | undefined {
  return secret && helperFor(url.origin, secret, decode(url.username) || undefined);
}

/** Git's options, which offer each host the first secret that is for it. */
export function credentialOptions(repo: Repo, secrets: RepoSecret[]): string[] {
  const helpers = new Map([[repo.url.origin, ownHelper(repo, secretFor(secrets, repo))]]);
  for (const { name, hosts } of secrets) {
    for (const origin of hosts.map((host) => `https://${host.replace(/:443$/, '')}`))
      if (!helpers.has(origin)) helpers.set(origin, helperFor(origin, name));
  }
  return [...helpers.values()].flatMap((helper) => (helper ? ['-c', helper] : []));
}

/** The script gets `variables` by name, and git's options as "$@". Lower-case names keep clear of the box's secrets. */
export function gitScript(script: string, variables: Record<string, string | undefined>, options: string[]) {
  const assignments = Object.keys(variables).map((name) => `${name}=$1; shift\n`);
  const values = Object.values(variables).map((value = '') => value);
  return {
    command: ['sh', '-c', `${assignments.join('')}${script}`, 'sh', ...values, ...options],
    // A host at a loopback address is the server's, which only the proxy can reach. Failures are read in English.
    env: { GIT_TERMINAL_PROMPT: '0', NO_PROXY: '', no_proxy: '', LC_ALL: 'C' },
  };
}

export function cloneRequest(repo: Repo, secrets: RepoSecret[], into: string): StartExec & { timeout: number } {
  const { url, ref, hasSubmodules } = repo;
  const variables = {
    repo_url: url.href,
    repo_origin: url.origin,
    into,
    own_helper: ownHelper(repo, secretFor(secrets, repo)),
    branch: NO_BRANCH.test(ref ?? '') ? undefined : ref,
    ref: NO_BRANCH.test(ref ?? '') ? ref : undefined,
    only_path: undefined,
    with_submodules: hasSubmodules ? 'yes' : undefined,
  };
  return { ...gitScript(CLONE, variables, credentialOptions(repo, secrets)), timeout: TIMEOUT_SECONDS, detach: true };
}
