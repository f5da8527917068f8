import { posix } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import type { CopySpec } from '../../../../protocol/build.js';
import { hasWildcard, toText } from '../../../../protocol/sources.js';
import type { StepMount, Tree } from '../../../runtime/steps.js';
import type { Attempt } from '../attempt.js';
import { Archive, type Match } from '../plan/archive.js';
import type { Copy } from '../plan/index.js';
import { expand } from '../plan/words.js';
import { type StageState, scopeOf, workdirOf } from '../stage.js';
import { download, isRemote } from './download.js';
import { notInContext, parseMode } from './fields.js';
import { openTar } from './unpack.js';
import { type FindTree, identityOf, NO_REACH, resolveSource, type Task, type Work } from './work.js';

const MAX_TREES = 32;

interface Part {
  from: Archive | Tree;
  pattern: string;
  /** Only for an archive. */
  matches?: Match[];
  unpacks?: boolean;
}

/** A pattern that matches only this path. */
const literally = (path: string): string =>
  path.replace(/[^/]+/g, (name) => (/[*?[]/.test(name) ? name.replace(/[*?[\\]/g, '[\\$&]') : name));

async function taskFor(attempt: Attempt, parts: Part[], spec: Omit<CopySpec, 'sources'>): Promise<Task> {
  const trees: Tree[] = [];
  const sources: CopySpec['sources'] = [];
  const rootOf = (index: number) => `/run/sandpen/sources/${index}`;
  function add(tree: Tree, pattern: string, keep_owners: boolean): void {
    if (!trees.includes(tree) && trees.push(tree) > MAX_TREES)
      throw new SandpenError('too_large', `A step takes ${MAX_TREES} archives and URLs.`, 'Split it.');
    sources.push({ root: rootOf(trees.indexOf(tree)), pattern, keep_owners });
  }

  for (const { from, pattern, matches = [], unpacks } of parts) {
    if (!(from instanceof Archive)) add(from, pattern, true);
    else if (!unpacks || matches.every(({ archiveAt }) => archiveAt === undefined))
      add(await attempt.treeOf(from), pattern, false);
    else {
      for (const { path, archiveAt } of matches) {
        const tar =
          archiveAt === undefined ? undefined : await openTar(() => from.content((_, at) => at === archiveAt));
        if (tar) add(await attempt.unpack(tar), '/', true);
        else add(await attempt.treeOf(from), literally(toText(path)), false);
      }
    }
  }
  const mounts = trees.map(
    (tree, index): StepMount => ({ type: 'tree', tree, path: '/', target: rootOf(index), writable: false }),
  );
  return { mounts, copy: { ...spec, sources } };
}

export async function copyWork(attempt: Attempt, state: StageState, step: Copy, findTree: FindTree): Promise<Work> {
  const scope = scopeOf(state);
  const from = await resolveSource(step.from, scope, findTree);
  const checksum = step.checksum && expand(step.checksum, scope);

  async function partOf(source: string): Promise<Part> {
    if (isRemote(source)) {
      if (!step.adds) throw new SandpenError('invalid_request', 'COPY cannot fetch a URL.', 'Use ADD.');
      const archive = await download(attempt, source, checksum);
      return { from: archive, pattern: '*', matches: await archive.find('*') };
    }
    if (checksum) throw new SandpenError('invalid_request', 'ADD --checksum is only for a URL.', 'Leave it out.');
    if (!(from instanceof Archive)) return { from, pattern: source };
    const matches = await from.find(source);
    if (matches.length === 0 && !hasWildcard(source)) throw notInContext(source);
    return { from, pattern: source, matches, unpacks: step.adds };
  }
  const parts: Part[] = [];
  let matched = 0;
  for (const source of step.sources) {
    const part = await partOf(expand(source, scope));
    parts.push(part);
    matched += part.matches?.length ?? 0;
    if (matched > LIMITS.contextFiles) {
      const message = `The sources of this step match over ${LIMITS.contextFiles} names.`;
      throw new SandpenError('too_large', message, 'Copy their folder, or split the step.');
    }
  }
  if (parts.length > 0 && !step.files?.length && parts.every(({ matches }) => matches?.length === 0))
    throw notInContext(parts.map(({ pattern }) => pattern).join(' or '));

  const to = expand(step.to, scope);
  const spec = {
    files: (step.files ?? []).map(({ name, content }) => ({ name, content: expand(content, scope) })),
    to: `${posix.resolve(workdirOf(state), to)}${/(^|\/)\.{0,2}$/.test(to) ? '/' : ''}`,
    owner: (step.owner === 'stage' ? state.config.User : expand(step.owner ?? [], scope)) || undefined,
    mode: step.mode && parseMode(expand(step.mode, scope)),
  };
  const contents = parts.map(async ({ from, pattern, matches = [], unpacks = false }) =>
    from instanceof Archive
      ? [matches.map(({ name, digest }) => [name, digest]), unpacks]
      : [await identityOf(attempt, from), pattern],
  );
  return {
    identity: [spec, await Promise.all(contents)],
    reach: NO_REACH,
    prepare: () => taskFor(attempt, parts, spec),
  };
}

/** WORKDIR makes its folder, and gives what it made to the stage's user. */
export function folderWork(state: StageState): Work {
  const copy = { sources: [], files: [], to: `${workdirOf(state)}/`, owner: state.config.User || undefined };
  return { identity: copy, reach: NO_REACH, prepare: async () => ({ mounts: [], copy }) };
}
