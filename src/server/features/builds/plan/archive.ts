import { createHash } from 'node:crypto';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { createPacer } from '../../../../protocol/pace.js';
import { searchSources, type TreeView, toText } from '../../../../protocol/sources.js';
import { type TarEntry, tarEntries } from '../../../../protocol/tar-entries.js';
import type { Bytes } from '../../../platform/blobs/blobs.js';
import { sha256 } from '../../../platform/util/ids.js';

/** Enough to tell an archive: a tar's magic ends here. */
const HEAD_BYTES = 262;
const MAX_PATH_BYTES_IN_ALL = 128 * 1024 * 1024;
const SORTED_AT_ONCE = 4096;

interface Entry {
  /** Covers all that a copy would keep but the time. A folder's lacks its contents. */
  digest: string;
  target?: string;
  children?: string[];
  /** The place in the tar of a file that starts as an archive does. */
  archiveAt?: number;
}

export interface Match extends Pick<Entry, 'archiveAt'> {
  name: string;
  path: string;
  /** Of all that is in it. */
  digest: string;
}

function refused(name: string, problem: string): SandpenError {
  const message = `The context's entry ${JSON.stringify(toText(name.slice(0, 200)))} ${problem}.`;
  return new SandpenError('invalid_request', message, 'Leave it out, with .dockerignore.');
}

function pathOf(name: string): string {
  const parts = name.split('/').filter((part) => part !== '' && part !== '.');
  if (parts.includes('..')) throw refused(name, 'leads out of the context');
  if (name.length > LIMITS.pathBytes) throw refused(name, 'has too long a name');
  if (parts.some((part) => part.startsWith('.wh.'))) throw refused(name, 'has a name that means deletion in an image');
  return parts.map((part) => `/${part}`).join('');
}

function looksLikeArchive(head: Buffer): boolean {
  const isCompressed = /^(1f8b08|425a68|fd377a585a00|28b52ffd)/.test(head.toString('hex', 0, 6));
  return isCompressed || head.toString('latin1', 257) === 'ustar';
}

/** What a tar holds, by path. The cache's keys come from this, so a step that is cached needs no file unpacked. */
class Index implements TreeView {
  readonly #entries = new Map<string, Entry>([['', { digest: '', children: [] }]]);
  readonly #folderDigests = new Map<string, string>();
  readonly #pace = createPacer();
  #pathBytes = 0;

  linkAt(path: string): string | undefined | null {
    return this.#entries.has(path) ? this.#entries.get(path)?.target : null;
  }

  list(path: string): string[] {
    return this.#entries.get(path)?.children ?? [];
  }

  async find(pattern: string): Promise<Match[]> {
    const search = searchSources(this, pattern);
    let step = search.next();
    for (; !step.done; step = search.next()) await this.#pace();
    const matches: Match[] = [];
    for (const { name, path } of step.value)
      matches.push({ name, path, digest: await this.#digestOf(path), archiveAt: this.#entries.get(path)?.archiveAt });
    return matches;
  }

  /** Call it after the last `add`: a folder's digest takes its names in order. */
  async sortFolders(): Promise<void> {
    for (const entry of this.#entries.values()) if (entry.children) entry.children = await this.#sorted(entry.children);
  }

  async #sorted(names: string[]): Promise<string[]> {
    if (names.length > SORTED_AT_ONCE) {
      const half = Math.floor(names.length / 2);
      const halves = [await this.#sorted(names.slice(0, half)), await this.#sorted(names.slice(half))];
      await this.#pace();
      // `sort` finds the two sorted runs, and only merges them.
      return halves.reduce((all, each) => all.concat(each)).sort();
    }
    await this.#pace();
    return names.sort();
  }

  async add({ header, content, offset }: TarEntry): Promise<void> {
    const { name, type, mode, uid, gid, linkname } = header;
    const path = pathOf(name);
    const digest = JSON.stringify([type, mode, uid, gid, linkname]);
    if (type === 'directory') this.#folder(path, name).digest = digest;
    else if (type === 'symlink') this.#put(path, name, { digest, target: linkname ?? '' });
    else if (type === 'link') {
      const original = this.#entries.get(pathOf(linkname ?? ''));
      if (!original || original.children) throw refused(name, 'is a hard link to no file');
      this.#put(path, name, { ...original, digest: sha256(digest + original.digest) });
    } else {
      const hash = createHash('sha256').update(digest);
      let head = Buffer.alloc(0);
      for await (const chunk of content) {
        hash.update(chunk);
        if (head.length < HEAD_BYTES) head = Buffer.concat([head, chunk.subarray(0, HEAD_BYTES - head.length)]);
      }
      this.#put(path, name, { digest: hash.digest('base64'), archiveAt: looksLikeArchive(head) ? offset : undefined });
    }
  }

  #folder(path: string, name: string): Entry {
    const entry = this.#entries.get(path) ?? this.#put(path, name, { digest: '', children: [] });
    if (!entry.children) throw refused(name, 'leads through a link or a file');
    return entry;
  }

  #put(path: string, name: string, entry: Entry): Entry {
    const earlier = this.#entries.get(path);
    if (earlier?.children) throw refused(name, 'would replace a folder');
    this.#pathBytes += path.length;
    if (this.#entries.size > LIMITS.contextFiles || this.#pathBytes > MAX_PATH_BYTES_IN_ALL) {
      const message = `The context holds more than ${LIMITS.contextFiles} files, or their names are too long.`;
      throw new SandpenError('too_large', message, 'Leave some out, with .dockerignore.');
    }
    const slash = path.lastIndexOf('/');
    if (!earlier) this.#folder(path.slice(0, slash), name).children?.push(path.slice(slash + 1));
    this.#entries.set(path, entry);
    return entry;
  }

  async #digestOf(path: string): Promise<string> {
    await this.#pace();
    const { digest = '', children } = this.#entries.get(path) ?? {};
    if (!children) return digest;
    const known = this.#folderDigests.get(path);
    if (known) return known;
    // This hashes the JSON of `[digest, [[name, digest], …]]`, an entry at a time.
    const hash = createHash('sha256').update(`[${JSON.stringify(digest)},[`);
    for (const [at, name] of children.entries())
      hash.update(`${at > 0 ? ',' : ''}${JSON.stringify([name, await this.#digestOf(`${path}/${name}`)])}`);
    const whole = hash.update(']]').digest('hex');
    this.#folderDigests.set(path, whole);
    return whole;
  }
}

/** A tar that steps copy from, such as a build's context. Nothing is read until it is asked for. */
export class Archive {
  readonly open: () => Bytes;
  #index: Promise<Index> | undefined;

  constructor(open: () => Bytes) {
    this.open = open;
  }

  static empty(): Archive {
    return new Archive(async function* () {
      yield Buffer.alloc(1024);
    });
  }

  async find(pattern: string): Promise<Match[]> {
    this.#index ??= this.#read();
    return (await this.#index).find(pattern);
  }

  /** The content of the first entry that is wanted. */
  async *content(isWanted: (path: string, offset: number) => boolean): Bytes {
    for await (const { header, offset, content } of tarEntries(this.open()))
      if (isWanted(pathOf(header.name), offset)) return yield* content;
  }

  async #read(): Promise<Index> {
    const index = new Index();
    for await (const entry of tarEntries(this.open())) await index.add(entry);
    await index.sortFolders();
    return index;
  }
}
