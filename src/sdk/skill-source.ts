import { createReadStream, existsSync, readFileSync, statSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SandpenError } from '../api/errors.js';
import type { Fetch } from '../api/skills.js';
import { isLitter } from '../api/terms.js';
import { packFolder } from '../protocol/pack.js';
import { counted, explained, type UploadOptions } from './copy.js';
import type { Transport } from './transport.js';
import { prepareUpload } from './upload.js';
import type { Uploaded } from './upload-types.js';

// A repo's own config can make a clone run programs. So git's files are read here, and a box does the cloning.

function textOf(path: string): string {
  return statSync(path, { throwIfNoEntry: false })?.isFile() ? readFileSync(path, 'utf8').trim() : '';
}

/** The git folder of a checkout, and the one that it shares with its other worktrees. */
function gitFoldersOf(folder: string): { own: string; common: string } | undefined {
  const isBare = existsSync(join(folder, 'HEAD')) && existsSync(join(folder, 'objects'));
  const own = isBare ? folder : resolve(folder, /^gitdir: (.+)/.exec(textOf(join(folder, '.git')))?.[1] ?? '.git');
  return existsSync(join(own, 'HEAD')) ? { own, common: resolve(own, textOf(join(own, 'commondir'))) } : undefined;
}

function commitOf(folder: string): string | undefined {
  const git = gitFoldersOf(folder);
  if (!git) return folder === dirname(folder) ? undefined : commitOf(dirname(folder));
  const head = textOf(join(git.own, 'HEAD'));
  const [, ref] = /^ref: (refs\/.+)/.exec(head) ?? [];
  const packed = textOf(join(git.common, 'packed-refs')).split('\n');
  const line = ref ? textOf(join(git.common, ref)) || packed.find((each) => each.endsWith(` ${ref}`)) : head;
  return /^[\da-f]{40,64}/.exec(line ?? '')?.[0];
}

/** Skips all but `path`. If that folder does not exist, all is sent, so that the server can list the skills that do. */
function skipperFor(folder: string, path = '.'): (name: string) => boolean {
  const isFolder = statSync(join(folder, path), { throwIfNoEntry: false })?.isDirectory();
  const wanted = isFolder ? posix.join('/', path, '/') : '/';
  return (name) => {
    const at = posix.join('/', name, '/');
    return isLitter(posix.basename(name)) || !(at.startsWith(wanted) || wanted.startsWith(at));
  };
}

function refuseFilter({ exclude = [], include = [] }: UploadOptions): void {
  if (exclude.length + include.length === 0) return;
  const message = 'A URL, an archive or a git ref is taken whole, so nothing of it can be excluded or included.';
  throw new SandpenError('invalid_request', message, 'Give a folder, or leave out --exclude and --include.');
}

/** Uploads a source of this machine, and returns the fields that name it. */
export async function sendSource(
  transport: Transport,
  given: string,
  options: UploadOptions & Pick<Fetch, 'path' | 'ref'>,
): Promise<Pick<Fetch, 'source' | 'upload_id' | 'upload_is_repo' | 'commit'> & Partial<Uploaded>> {
  const isFileUrl = given.startsWith('file://');
  if (!isFileUrl && /^([a-z][a-z+]+:\/\/|[\w.-]+@[\w.-]+:)/i.test(given)) {
    refuseFilter(options);
    return { source: given };
  }
  const named = resolve(isFileUrl ? fileURLToPath(given) : given);
  const stats = await explained(stat(named));
  const source = /^skill\.md$/i.test(basename(named)) ? dirname(named) : named;

  async function send(read: () => AsyncIterable<Uint8Array>) {
    const upload = () => counted(read(), undefined, options);
    return {
      source,
      ...(await explained(transport.call('POST /v1/skills/uploads', { upload, signal: options.signal }))),
    };
  }
  if (source === named && !stats.isDirectory()) {
    refuseFilter(options);
    return send(() => createReadStream(source));
  }

  const git = gitFoldersOf(source);
  if (git && (options.ref || isFileUrl || git.own === source)) {
    refuseFilter(options);
    // Its config stays here, since a remote's URL may hold a credential.
    const isHistory = (name: string) => /^\.($|\/(HEAD|packed-refs|shallow|objects|refs|reftable)($|\/))/.test(name);
    return { ...(await send(() => packFolder(git.common, (name) => !isHistory(name)))), upload_is_repo: true };
  }
  if (options.ref) {
    const hint = "Give the repo's top folder, and the skill's with --path. Or leave --ref out.";
    throw new SandpenError('invalid_request', `${source} is not the top of a git repo, so it has no ref.`, hint);
  }
  const { pack, left_out } = await explained(prepareUpload(source, options, skipperFor(source, options.path)));
  return { ...(await send(pack)), commit: commitOf(source), left_out };
}
