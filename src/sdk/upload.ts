import { readFile, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, posix, resolve } from 'node:path';
import type { Origin } from '../api/changes.js';
import { MiB } from '../api/limits.js';
import { packFiles } from '../protocol/pack.js';
import { tarEntry } from '../protocol/tree/contents.js';
import { byPath } from '../protocol/tree/paths.js';
import { holdsPrivateKey } from './credential-files.js';
import { hasCredentialName } from './credential-names.js';
import { includedPaths, withoutConfigCredentials, withoutUrlCredentials } from './git-files.js';
import { createRulesCheck, ignoredByGit } from './git-ignore.js';
import type { Abortable } from './transport.js';
import { RepoParts } from './upload-repos.js';
import { type Entry, inBatches, type Matcher, matcherOf, scanFolder } from './upload-scan.js';
import type { LeftOut, UploadFilter } from './upload-types.js';

type Entries = Map<string, Entry>;

/** A repo that has been in a workspace keeps more of its config in `sandpen`. */
const GIT_CONFIG = /^(sandpen\/(.*\/)?)?config($|[.~])/;
/** Where else git writes a remote's URL. */
const GIT_RECORD = /^(FETCH_HEAD$|[A-Z_]+MSG$|(logs|lfs\/logs|remotes|branches)\/)/;
const MAX_GIT_FILE_BYTES = 64 * MiB;
const TAR_BLOCK = 512;

/** The entry that a path leads to, through any links, if that is part of the upload. */
async function entryAt(entries: Entries, path: string): Promise<Entry | undefined> {
  return entries.get(await realpath(path).catch(() => ''));
}

/** Git's own files with their credentials taken out. One that is too large to check maps to nothing. */
async function cleanGitFiles(entries: Entries): Promise<Map<Entry, Buffer | undefined>> {
  const cleaned = new Map<Entry, Buffer | undefined>();
  const seen = new Set<Entry>();

  async function clean(path: string, isConfig: boolean): Promise<void> {
    const entry = await entryAt(entries, path);
    if (!entry?.stats?.isFile() || seen.has(entry)) return;
    seen.add(entry);
    if (entry.stats.size > MAX_GIT_FILE_BYTES) {
      if (!entry.isIncluded) cleaned.set(entry, undefined);
      return;
    }
    const text = await readFile(entry.path, 'latin1');
    const kept = isConfig ? withoutConfigCredentials(text) : withoutUrlCredentials(text);
    if (kept !== text && !entry.isIncluded) cleaned.set(entry, Buffer.from(kept, 'latin1'));
    for (const included of isConfig ? includedPaths(text) : [])
      await clean(resolve(dirname(path), included.replace(/^~(?=\/)/, homedir)), true);
  }

  for (const { path, gitName = '' } of entries.values()) {
    if (GIT_CONFIG.test(gitName)) await clean(path, true);
    else if (GIT_RECORD.test(gitName)) await clean(path, false);
  }
  return cleaned;
}

/** What `git credential-store` writes: a URL with a password on each line. */
async function isCredentialStore({ path, stats }: Entry): Promise<boolean> {
  if (!stats?.isFile() || stats.size > MiB) return false;
  return /^[a-z]+:\/\/[^\s/]*:[^\s/]*@/.test(await readFile(path, 'latin1'));
}

async function findCredentialFiles(entries: Entries, signal?: AbortSignal): Promise<Entry[]> {
  const certain: Entry[] = [];
  const suspects = new Set<Entry>();
  const hasGitRules = createRulesCheck();
  for await (const batch of inBatches([...entries.values()], signal)) {
    for (const entry of batch) {
      const { name, path, stats, gitName } = entry;
      const isFile = stats?.isFile();
      if (!stats || !(isFile || stats.isSymbolicLink()) || entry.isIncluded) continue;
      // Deeper in a git folder, a name such as `secrets` is a branch.
      if (gitName === undefined ? entry.inPackage : gitName.includes('/')) continue;

      // A file that git cannot ignore is sent whatever it holds, so it need not be read.
      const isWorthReading = isFile && (gitName !== undefined || hasGitRules(path));
      if (hasCredentialName(name) || (isWorthReading && holdsPrivateKey(path, stats.size))) {
        if (gitName || posix.basename(name) === '.git-credentials') certain.push(entry);
        else suspects.add(entry);
        const target = isFile ? undefined : await entryAt(entries, path);
        if (target?.stats?.isFile() && !target.isIncluded) suspects.add(target);
      } else if (gitName && (await isCredentialStore(entry))) certain.push(entry);
    }
  }
  const ignored = await ignoredByGit(
    [...suspects].map(({ path }) => path),
    signal,
  );
  return [...certain, ...[...suspects].filter(({ path }) => ignored.has(path))];
}

/** A hard link would bring in the same bytes under another name. */
function hardLinksTo(withheld: Entry[], entries: Entries): Entry[] {
  const inodeOf = ({ stats }: Entry) => (stats?.isFile() && stats.nlink > 1 ? `${stats.dev}:${stats.ino}` : undefined);
  const inodes = new Set(withheld.map(inodeOf).filter(Boolean));
  return [...entries.values()].filter((entry) => inodes.has(inodeOf(entry)) && !entry.isIncluded);
}

/** A file, folder or link to send. */
interface Sent extends Entry {
  /** To send in place of the file's own bytes. */
  replacement?: Buffer;
}

export interface FolderUpload extends AsyncDisposable {
  root: string;
  left_out: LeftOut[];
  notes: string[];
  /** The folder's own entries that go, and the names of those that a glob excluded. */
  sent: Sent[];
  excluded: string[];
  subfolder: Origin['subfolder'];
  /** About as many as `pack` will give. */
  bytes: number;
  /** No hard link joins one of the names in `apart` to a name outside it. */
  pack(apart?: ReadonlySet<string>): AsyncGenerator<Uint8Array>;
}

async function withoutCredentials(entries: Entries, left_out: LeftOut[], signal?: AbortSignal): Promise<Sent[]> {
  const cleaned = await cleanGitFiles(entries);
  const withheld = new Set(await findCredentialFiles(entries, signal));
  for (const link of hardLinksTo([...withheld, ...cleaned.keys()], entries)) if (!cleaned.get(link)) withheld.add(link);

  const sent: Sent[] = [];
  for (const entry of entries.values()) {
    const replacement = cleaned.get(entry);
    const isWithheld = withheld.has(entry) || (cleaned.has(entry) && !replacement);
    if (isWithheld || replacement) left_out.push({ path: entry.name, what: isWithheld ? 'file' : 'credentials' });
    if (!isWithheld) sent.push(replacement ? { ...entry, replacement } : entry);
  }
  return sent;
}

/** Decides what of a folder may leave this machine. `skip` leaves out more, by names such as `a/b`. */
export async function prepareUpload(
  folder: string,
  options: UploadFilter & Abortable & { with_repo?: boolean },
  skip?: (name: string) => boolean,
): Promise<FolderUpload> {
  const { signal } = options;
  const excluded: string[] = [];
  const matches = matcherOf(options.exclude ?? [], 'exclude');
  const exclude: Matcher = (name, kind) => (skip?.(name) || matches(name, kind)) && excluded.push(name) > 0;
  const rules = { exclude, include: matcherOf(options.include ?? [], 'include'), signal };
  const root = await realpath(folder);
  const entries = await scanFolder(root, rules);

  const repos = new RepoParts(root, rules);
  const left_out: LeftOut[] = [];
  let all: Sent[];
  let sent: Sent[];
  try {
    if (options.with_repo) await repos.complete(entries);
    sent = await withoutCredentials(entries, left_out, signal);
    all = sent;
    for (const part of repos.folders) all = all.concat(await withoutCredentials(part, left_out, signal));
  } catch (error) {
    await repos[Symbol.asyncDispose]();
    throw error;
  }
  for (const path of repos.cleaned) left_out.push({ path, what: 'credentials' });

  // Only what was checked is packed, so a file that appears meanwhile stays here.
  async function* pack(apart?: ReadonlySet<string>): AsyncGenerator<Uint8Array> {
    const mtime = Math.floor(Date.now() / 1000);
    for (const [name, bytes] of repos.files) yield* tarEntry({ name: `./${name}`, size: bytes.length, mtime }, [bytes]);
    const files = all.map(({ name, path, replacement }) => ({
      name: `./${name}`,
      path,
      replacement,
      isApart: apart?.has(name),
    }));
    yield* packFiles([{ name: '.', path: root }, ...files]);
  }

  const blocksOf = ({ stats }: Entry) => 1 + (stats?.isFile() ? Math.ceil(stats.size / TAR_BLOCK) : 0);
  return {
    ...{ root, sent, excluded, pack },
    left_out: left_out.sort(byPath),
    notes: repos.notes,
    subfolder: repos.subfolder,
    bytes: TAR_BLOCK * all.reduce((sum, entry) => sum + blocksOf(entry), 1),
    [Symbol.asyncDispose]: () => repos[Symbol.asyncDispose](),
  };
}
