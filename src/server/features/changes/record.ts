// The three ways in which a base comes about: an upload, a clone, and a revision after an apply or a sync.

import type { Base, RevisionPlan, UploadPlan, VersionAt } from '../../../api/changes.js';
import { SandpenError } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { filterPaced, forEachPaced, indexPaced, mapPaced, paced } from '../../../protocol/pace.js';
import { encodeHeader, paddingAfter, type TarReader } from '../../../protocol/tar.js';
import { type Content, ContentHasher, contentsIn, filesOf, isSameVersion } from '../../../protocol/tree/contents.js';
import { byPath, coverOf, faultOfPath, parentsOf } from '../../../protocol/tree/paths.js';
import { gather } from '../../platform/util/growable-buffer.js';
import type { Bases, StoredBase } from './bases.js';
import { type BoxTree, tooManyFiles } from './box-tree.js';
import { hideLeftOut, knownCommitsOf, MAX_KNOWN_COMMITS } from './branches.js';
import type { ContentWriter } from './content-writer.js';

type Files = Map<string, Base['files'][number]>;

/** Drops a file that `added` shows to be a folder now, and the contents of a folder that it shows to be a file. */
async function listOf(files: Files, added: Set<string>): Promise<Base['files']> {
  const folders = new Set<string>();
  await forEachPaced(added, (path) => {
    for (const parent of parentsOf(path)) folders.add(parent);
  });
  const list = await filterPaced(
    files.values(),
    ({ path }) => added.has(path) || !(folders.has(path) || coverOf(added, path)),
  );
  if (list.length > LIMITS.baseFiles) throw tooManyFiles();
  return list.sort(byPath);
}

/** Takes the box's word for what it holds. */
async function capture(tree: BoxTree, rules: string, writer: ContentWriter): Promise<VersionAt[]> {
  if (tree.path === '/') throw new SandpenError('too_large', "The box's folder is its whole disk.", 'Give it a --cwd.');
  const paths = await filterPaced(await tree.list(rules), (path) => !faultOfPath(path));
  if (paths.length > LIMITS.baseFiles) throw tooManyFiles();
  const versions = await tree.versions(paths);
  const files: VersionAt[] = [];
  await forEachPaced(paths, (path, index) => versions[index] && files.push({ path, ...versions[index] }));
  const contents = new Map<string, Content>();
  for await (const [{ hash }, content] of tree.read(files.filter(({ git_id }) => !git_id)))
    contents.set(hash, await writer.add(await gather(content)));
  return mapPaced(files, (file) => ({ ...file, ...contents.get(file.hash) }));
}

export async function recordClone(tree: BoxTree, writer: ContentWriter): Promise<Base> {
  const files = (await capture(tree, '', writer)).sort(byPath);
  const [commits] = await Promise.all([knownCommitsOf(tree), tree.flush(files)]);
  return { path: tree.path, origin: null, files, commits, ignored: [], left_out: [], rules: '' };
}

/** Hashes the files on their way into the box, so the base is exactly what the box was given. */
export async function recordUpload(
  tree: BoxTree,
  plan: UploadPlan,
  tar: TarReader,
  writer: ContentWriter,
): Promise<Base> {
  // What an image, an environment or a clone put there is no change of the box's.
  const preexisting = await capture(tree, plan.rules, writer);
  const files: Files = new Map();
  await forEachPaced(preexisting, (file) => files.set(file.path, { ...file, preexisting: true }));
  const outside = new Set([...plan.ignored, ...plan.left_out]);
  const uploaded = new Set<string>();
  const watched: NonNullable<Base['watched']> = [];
  let hasRepo = false;

  async function* forGuest(): AsyncGenerator<Uint8Array> {
    const pathOf = (name: string) => name.replace(/^\.\//, '');
    for (let header = await tar.next(); header; header = await tar.next()) {
      const { type, size, linkname } = header;
      const path = pathOf(header.name);
      hasRepo ||= path === '.git/HEAD';
      yield encodeHeader(header);
      if (type === 'directory' || path.startsWith('.git/') || coverOf(outside, path) || faultOfPath(path)) {
        files.delete(path);
        const isWatched =
          type === 'file' && outside.has(path) && size <= LIMITS.mergedFileBytes && watched.length < LIMITS.pathsAtOnce;
        const hasher = isWatched ? new ContentHasher(size) : undefined;
        for await (const chunk of tar.content()) {
          hasher?.update(chunk);
          yield chunk;
        }
        if (hasher) watched.push({ path, hash: hasher.digest().hash });
      } else {
        const mode = header.mode & 0o100 ? 'executable' : 'file';
        const original = files.get(pathOf(linkname));
        if (type === 'file') files.set(path, { path, mode, ...(yield* writer.pass(size, tar.content())) });
        else if (size > 0) throw new SandpenError('invalid_request', `The link ${path} has content.`);
        else if (type === 'symlink')
          files.set(path, { path, mode: 'link', ...(await writer.add(Buffer.from(linkname))) });
        else if (original) files.set(path, { ...original, path });
        if (uploaded.add(path).size > LIMITS.baseFiles) throw tooManyFiles();
      }
      if (paddingAfter(size) > 0) yield Buffer.alloc(paddingAfter(size));
    }
  }

  await tree.unpack(paced(forGuest()));
  if (hasRepo && plan.left_out.length > 0) await hideLeftOut(tree, plan.left_out);
  const list = await listOf(files, uploaded);
  const mayHaveCommits = hasRepo || preexisting.length > 0;
  const [commits] = await Promise.all([mayHaveCommits ? knownCommitsOf(tree) : null, tree.flush(list)]);
  return { ...plan, path: tree.path, files: list, commits, watched };
}

/** An edit counts only where the base still has its `before`, so a request that is sent again changes nothing. */
export async function recordRevision(
  bases: Bases,
  base: StoredBase,
  { edits, add_commits = [], remove_commits = [], ...replaced }: RevisionPlan,
  tar: TarReader,
  writer: ContentWriter,
): Promise<Base> {
  const files: Files = await indexPaced(base.files, ({ path }) => path);
  const added = new Set<string>();
  await forEachPaced(edits, ({ path, before, after }) => {
    const fault = faultOfPath(path);
    if (fault) throw new SandpenError('invalid_request', `${path} cannot be in a base: ${fault}.`);
    if (!isSameVersion(files.get(path), before)) return;
    if (after) files.set(path, { path, ...after });
    else files.delete(path);
    if (after) added.add(path);
  });
  const list = await listOf(files, added);

  // The new base names no blob but its root's and its own, so what the last revision held is copied.
  const inRoot = base.offsets[base.root_id] ?? {};
  const carried = await filterPaced(list, ({ path, hash, git_id }) => !added.has(path) && !git_id && !(hash in inRoot));
  for await (const [, bytes] of bases.read(base, carried)) await writer.add(bytes);

  const contents = new Map<string, Content>();
  const sent = filesOf(edits, 'after').filter(({ git_id }) => !git_id);
  const tooLarge = sent.find(({ size }) => size > LIMITS.mergedFileBytes);
  if (tooLarge) throw new SandpenError('invalid_request', `${tooLarge.path} is so large that it needs a git_id.`);
  for await (const [{ hash }, content] of paced(contentsIn(tar, sent))) {
    const bytes = await gather(content);
    if (!(hash in inRoot)) contents.set(hash, await writer.add(bytes));
  }

  const removed = new Set(remove_commits);
  const known = [...new Set([...add_commits, ...(base.commits ?? [])])].filter((id) => !removed.has(id));
  const { path, origin, ignored, rules, watched } = { ...base, ...replaced };
  const left_out = [...new Set([...base.left_out, ...(replaced.left_out ?? [])])].slice(0, LIMITS.baseFiles);
  return {
    ...{ path, origin, ignored, left_out, rules, watched },
    files: await mapPaced(list, (file) => ({ ...file, ...contents.get(file.hash) })),
    commits: base.commits && known.slice(0, MAX_KNOWN_COMMITS),
  };
}
