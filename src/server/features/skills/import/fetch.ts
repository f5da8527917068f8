import { posix } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import type { Fetch } from '../../../../api/skills.js';
import { WORKSPACE } from '../../../../protocol/paths.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import { newId } from '../../../platform/util/ids.js';
import { type Asker, type BoxClient, inHelperBox, quoted } from '../../../sandbox/execs/box-client.js';
import { limited } from '../bytes.js';
import type { SkillContext } from '../context.js';
import { ruleForUrl } from '../dependencies.js';
import { sourceTooLarge } from './files.js';

const UPLOAD_MS = 3600_000;
const FETCH_SECONDS = 600;
const ARCHIVE = /\.(zip|skill|tar|tgz|tar\.\w+)$/i;
const REPO = `${WORKSPACE}/repo`;
const TREE = `${WORKSPACE}/tree`;
const DOWNLOADED = `${WORKSPACE}/archive`;
/** Where these hosts send a download on to. */
const DOWNLOAD_HOSTS = new Map([['github.com', ['codeload.github.com', '*.githubusercontent.com']]]);

// Each takes the URL, a ref and the name of a secret. A shallow fetch cannot find a short hash, so a whole one follows.
const CLONE = `set -e
git init -q ${TREE} && cd ${TREE}
git config --global safe.directory '*'
[ -z "$3" ] || git config credential.helper '!f() { echo username=x-access-token; echo "password=$'"$3"'"; }; f'
if git fetch -q --depth 1 -- "$1" "$2" 2>/dev/null; then commit=FETCH_HEAD
else
  git fetch -q --tags --update-head-ok -- "$1" '+refs/heads/*:refs/heads/*' +HEAD:refs/fetched
  commit=$(git rev-parse -q --verify "$2^{commit}") || { echo "It has no branch, tag or commit $2." >&2; exit 1; }
fi
git checkout -qf --detach "$commit"
git rev-parse HEAD
rm -rf .git`;
const DOWNLOAD = `set -- "$1" \${3:+--header "Authorization: Bearer $(printenv "$3")"}
exec curl --silent --show-error --fail --location --globoff --max-filesize ${LIMITS.sourceBytes} --output ${DOWNLOADED} --url "$@"`;

/** A source, as an archive that can be read more than once. */
export interface Fetched extends AsyncDisposable {
  open(): Bytes;
  commit: string | null;
  /** The name of its top folder, where that is known. */
  name: string | undefined;
}

function uploadOf(org_id: string, id: string): string {
  return `${org_id}/uploads/${id}`;
}

export async function keepUpload({ storage }: SkillContext, org_id: string, content: Bytes): Promise<string> {
  const id = newId('upload');
  await storage.blobTracker.put(uploadOf(org_id, id), limited(content, LIMITS.sourceBytes, sourceTooLarge), UPLOAD_MS);
  return id;
}

async function findUpload({ db }: SkillContext, org_id: string, id: string): Promise<string> {
  const key = uploadOf(org_id, id);
  if (await db.selectFrom('loose_blobs').select('key').where('key', '=', key).executeTakeFirst()) return key;
  throw new SandpenError('not_found', `There is no upload ${JSON.stringify(id)}.`, 'Upload the source again.');
}

function remoteOf(source: string): URL {
  const url = URL.canParse(source) ? new URL(source) : undefined;
  if (!url || !['http:', 'https:'].includes(url.protocol)) {
    const hint = 'Give an https:// URL, or clone it yourself and import the folder.';
    throw new SandpenError('invalid_request', 'The server fetches only from http:// and https:// URLs.', hint);
  }
  if (!url.username && !url.password) return url;
  const hint = `Store it with \`sandpen vault set GIT_TOKEN --host ${url.host}\`, and add --source-secret GIT_TOKEN`;
  const message = 'The URL holds a credential, which would be recorded with the skill.';
  throw new SandpenError('invalid_request', message, hint);
}

async function runFetch(client: BoxClient, script: string, from: string, asked: Fetch): Promise<string> {
  const result = await client.exec({
    command: ['sh', '-c', script, 'sh', from, asked.ref ?? 'HEAD', asked.source_secret ?? ''],
    // A host at a loopback address is the server's, which only the proxy can reach, and not the box's own.
    env: { GIT_TERMINAL_PROMPT: '0', NO_PROXY: '', no_proxy: '' },
    timeout: FETCH_SECONDS,
  });
  if (result.exit_code === 0) return result.stdout;
  const refusal = result.refused.map(({ message }) => `\n${message}`).join('');
  const hint = result.refused[0]?.hint.includes('--allow-private')
    ? result.refused[0].hint
    : 'Check the URL and --ref. A private source needs --source-secret NAME. Or fetch it yourself, and import that.';
  const why = result.message ? ` ${result.message}` : '';
  const message = `${asked.source} could not be fetched.${why}${quoted(result.stderr)}${refusal}`;
  throw new SandpenError('upstream_failed', message, hint);
}

/** Git and curl run only in a box, which reaches nothing but the source's host. */
export async function fetchSource(context: SkillContext, asker: Asker, asked: Fetch): Promise<Fetched> {
  const { blobTracker } = context.storage;
  const { org_id } = asker.caller;
  const upload = asked.upload_id === undefined ? undefined : await findUpload(context, org_id, asked.upload_id);
  const url = upload ? undefined : remoteOf(asked.source);
  const isRepo = url ? !ARCHIVE.test(url.pathname) : asked.upload_is_repo;
  if (asked.ref && !isRepo) {
    const message = `${asked.source} is not a git repo, so it has no ref.`;
    throw new SandpenError('invalid_request', message, 'Leave --ref out.');
  }
  const last = posix.basename(url?.pathname ?? asked.source.replaceAll('\\', '/'));
  const name = ARCHIVE.test(last) ? undefined : last.replace(/\.git$/, '');
  const fetched = (key: string, commit: string | null, release?: () => Promise<void>): Fetched => ({
    open: () => blobTracker.read(key),
    commit,
    name,
    [Symbol.asyncDispose]: async () => release?.(),
  });
  // An upload stays until it expires, so that a request whose reply was lost can be sent again.
  if (upload && !isRepo) return fetched(upload, asked.commit ?? null);

  const others = (!isRepo && url && DOWNLOAD_HOSTS.get(url.hostname)) || [];
  const reach = url && {
    allow: [ruleForUrl(url), ...others],
    secrets: asked.source_secret ? [asked.source_secret] : [],
  };
  return inHelperBox(context, asker, reach ?? {}, async (client) => {
    if (upload) await client.unpack(REPO, blobTracker.read(upload));
    const said = await runFetch(client, isRepo ? CLONE : DOWNLOAD, url?.href ?? REPO, asked);
    const key = uploadOf(
      org_id,
      await keepUpload(context, org_id, isRepo ? client.pack(TREE) : client.read(DOWNLOADED)),
    );
    const release = () => blobTracker.release(context.db, key).then(blobTracker.sweep);
    return fetched(key, /^[\da-f]{40,64}$/m.exec(said)?.[0] ?? null, release);
  });
}
