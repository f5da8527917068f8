import { constants, lstatSync, type Stats } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { Minimatch } from 'minimatch';
import { ignore, SandpenError } from '../api/errors.js';
import { holdsRepo } from '../protocol/tree/paths.js';
import { isPackageFolder } from './credential-contents.js';

const MAX_GLOBS = 256;
const MAX_GLOB_LENGTH = 1024;

/** `name` is a path from the top of the upload, with forward slashes. */
export type Matcher = (name: string, kind: { isFolder: boolean; inGit: boolean }) => boolean;

function compile(glob: string, option: string) {
  const path = glob.replace(/^\.?\/+/, '').replace(/\/$/, '');
  if (!path || glob.length > MAX_GLOB_LENGTH || glob.startsWith('!') || path.split('/').includes('..')) {
    throw new SandpenError(
      'invalid_request',
      `${JSON.stringify(glob.slice(0, 100))} is not a glob that ${option} takes.`,
      `Give a name or a path inside the folder, such as '*.log' or build/cache, of at most ${MAX_GLOB_LENGTH} characters.`,
    );
  }
  const isAnchored = /\/./.test(glob);
  const pattern = isAnchored ? path : `**/${path}`;
  return {
    pattern: new Minimatch(pattern.normalize(), { dot: true, nocomment: true, nonegate: true, noext: true }),
    foldersOnly: glob.endsWith('/'),
    // Otherwise `logs`, `config` or `build` would also match git's own files and branches.
    reachesGit: glob.includes('.git') || glob === '**',
  };
}

/** As in .gitignore, a glob with no slash matches at any depth, and one that ends in a slash matches only folders. */
export function matcherOf(globs: string[], option: string): Matcher {
  if (globs.length > MAX_GLOBS)
    throw new SandpenError('invalid_request', `${option} takes at most ${MAX_GLOBS} globs.`, 'Use wider ones.');
  const rules = globs.map((glob) => compile(glob, option));
  return (name, { isFolder, inGit }) =>
    rules.some(
      ({ pattern, foldersOnly, reachesGit }) =>
        (isFolder || !foldersOnly) && (reachesGit || !inGit) && pattern.match(name.normalize()),
    );
}

/** The part of `Stats` that an upload needs. The whole, with its four dates, takes most of a large folder's memory. */
class BriefStats {
  readonly size: number;
  readonly nlink: number;
  readonly dev: number;
  readonly ino: number;
  readonly #type: number;

  constructor({ size, nlink, dev, ino, mode }: Stats) {
    this.size = size;
    this.nlink = nlink;
    this.dev = dev;
    this.ino = ino;
    this.#type = mode & constants.S_IFMT;
  }

  isFile(): boolean {
    return this.#type === constants.S_IFREG;
  }

  isDirectory(): boolean {
    return this.#type === constants.S_IFDIR;
  }

  isSymbolicLink(): boolean {
    return this.#type === constants.S_IFLNK;
  }
}

export interface Entry {
  /** The path from the top of the upload, with forward slashes. It is empty for the top folder. */
  name: string;
  path: string;
  /** Missing for a name that vanished or is not UTF-8. Packing deals with both. */
  stats?: BriefStats;
  /** Its path from the innermost git folder, if it lies in one. */
  gitName?: string;
  inPackage: boolean;
  isIncluded: boolean;
}

export interface ScanRules {
  exclude: Matcher;
  include: Matcher;
  signal?: AbortSignal;
}

/** Synchronous calls are several times quicker on many small files. This lets other work run between batches. */
export async function* inBatches<Item>(items: Item[], signal?: AbortSignal): AsyncGenerator<Item[]> {
  const SIZE = 500;
  for (let at = 0; at < items.length; at += SIZE) {
    if (at > 0) await setImmediate();
    signal?.throwIfAborted();
    yield items.slice(at, at + SIZE);
  }
}

function isGitFolder(name: string, children: string[]): boolean {
  return /(^|\/)\.git$/.test(name) || holdsRepo((child) => children.includes(child));
}

const below = (parent: string, child: string): string => (parent ? `${parent}/${child}` : child);

/**
 * Lists all that is not excluded, by path. No link is followed, and no excluded folder is entered. `at` is the
 * folder's own name in the upload.
 */
export async function scanFolder(root: string, rules: ScanRules, at = ''): Promise<Map<string, Entry>> {
  const { exclude, include, signal } = rules;
  const entries = new Map<string, Entry>();

  async function enter(folder: Entry): Promise<void> {
    const children = (await readdir(folder.path).catch(ignore('ENOENT')))?.sort() ?? [];
    const gitName = isGitFolder(folder.name, children) ? '' : folder.gitName;
    // A checkout among the packages is the user's own work.
    const inPackage = !children.includes('.git') && (folder.inPackage || isPackageFolder(folder.name));
    for await (const batch of inBatches(children, signal)) {
      for (const child of batch) {
        const name = below(folder.name, child);
        const path = join(folder.path, child);
        const stats = lstatSync(path, { throwIfNoEntry: false });
        const kind = { isFolder: stats?.isDirectory() ?? false, inGit: gitName !== undefined };
        if (exclude(name, kind)) continue;
        const entry: Entry = {
          name,
          path,
          stats: stats && new BriefStats(stats),
          gitName: gitName === undefined ? undefined : below(gitName, child),
          inPackage,
          isIncluded: folder.isIncluded || include(name, kind),
        };
        entries.set(path, entry);
        if (kind.isFolder) await enter(entry);
      }
    }
  }

  await enter({ name: at, path: root, inPackage: false, isIncluded: false });
  return entries;
}
