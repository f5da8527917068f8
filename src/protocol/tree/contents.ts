// Files' contents: how they are hashed, and how they travel, as a tar whose names are their hashes.

import { createHash, type Hash } from 'node:crypto';
import type { Edit, FileVersion, VersionAt } from '../../api/changes.js';
import { SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { indexPaced } from '../pace.js';
import { encodeHeader, paddingAfter, type TarHeader, type TarReader } from '../tar.js';

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
export type Content = Omit<FileVersion, 'mode'>;

export class ContentHasher {
  readonly #size: number;
  readonly #hash = createHash('sha256');
  readonly #gitId: Hash | undefined;

  /** A patch names the old bytes by git's id, which cannot be worked out later if no base keeps them. */
  constructor(size: number, withGitId = size > LIMITS.mergedFileBytes) {
    this.#size = size;
    this.#gitId = withGitId ? createHash('sha1').update(`blob ${size}\0`) : undefined;
  }

  update(chunk: Uint8Array): this {
    this.#hash.update(chunk);
    this.#gitId?.update(chunk);
    return this;
  }

  digest(): Content {
    const content = { size: this.#size, hash: this.#hash.digest('hex') };
    return this.#gitId ? { ...content, git_id: this.#gitId.digest('hex') } : content;
  }
}

export function isSameVersion(a: FileVersion | null | undefined, b: FileVersion | null | undefined): boolean {
  return a?.hash === b?.hash && a?.mode === b?.mode;
}

export function versionOf({ mode, size, hash, git_id }: FileVersion): FileVersion {
  return git_id ? { mode, size, hash, git_id } : { mode, size, hash };
}

/** The files that these edits start from, or end with. */
export function filesOf(edits: Edit[], side: 'before' | 'after'): VersionAt[] {
  return edits.flatMap(({ path, [side]: version }) => (version ? [{ path, ...version }] : []));
}

export function onePerHash(files: VersionAt[]): VersionAt[] {
  return [...new Map(files.map((file) => [file.hash, file])).values()];
}

export function changedMeanwhile(path: string): SandpenError {
  const hint = 'Run the command again. If a program keeps writing that file, stop it, or have git ignore the file.';
  return new SandpenError('wrong_state', `${path} has changed since it was looked at.`, hint);
}

/** Passes the bytes on, and then throws unless they were those of `file`. */
export async function* verified(content: Chunks, file: VersionAt): AsyncGenerator<Uint8Array> {
  const hasher = new ContentHasher(file.size);
  let bytes = 0;
  for await (const chunk of content) {
    bytes += chunk.length;
    if (bytes > file.size) break;
    hasher.update(chunk);
    yield chunk;
  }
  const { hash, git_id = file.git_id } = hasher.digest();
  if (bytes !== file.size || hash !== file.hash || git_id !== file.git_id) throw changedMeanwhile(file.path);
}

export async function* tarEntry(
  header: Pick<TarHeader, 'name' | 'size'> & Partial<TarHeader>,
  content: Chunks,
): AsyncGenerator<Uint8Array> {
  yield encodeHeader({ type: 'file', mode: 0o644, mtime: 0, linkname: '', ...header });
  yield* content;
  if (paddingAfter(header.size) > 0) yield Buffer.alloc(paddingAfter(header.size));
}

export function planEntry(plan: object): AsyncGenerator<Uint8Array> {
  const bytes = Buffer.from(JSON.stringify(plan));
  return tarEntry({ name: 'plan.json', size: bytes.length }, [bytes]);
}

export async function bytesOf(content: Chunks): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of content) chunks.push(chunk);
  return Buffer.concat(chunks);
}

/** The JSON of the plan that a tar starts with. */
export async function readPlan(tar: TarReader): Promise<Buffer> {
  const header = await tar.next();
  if (header?.name !== 'plan.json') throw new SandpenError('invalid_request', 'The tar must start with a plan.json.');
  if (header.size > LIMITS.planBytes)
    throw new SandpenError('too_large', 'The list of files is over 128M.', 'Send fewer files at once.');
  return bytesOf(tar.content());
}

/** Yields each of `files` as the tar brings it. The caller reads each content to its end, which verifies it. */
export async function* contentsIn(
  tar: TarReader,
  files: VersionAt[],
): AsyncGenerator<[VersionAt, AsyncIterable<Uint8Array>]> {
  const missing = await indexPaced(files, ({ hash }) => hash);
  try {
    for (let header = await tar.next(); header; header = await tar.next()) {
      const file = missing.get(header.name);
      if (!file) throw new SandpenError('invalid_request', 'The tar holds a file that was not asked for.');
      missing.delete(header.name);
      yield [file, verified(tar.content(), file)];
    }
  } finally {
    await tar.close();
  }
  for (const { path } of missing.values()) throw changedMeanwhile(path);
}

export function batchesOf<Item>(items: Item[]): Item[][] {
  const size = LIMITS.pathsAtOnce;
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}
