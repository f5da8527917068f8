import { createReadStream, createWriteStream } from 'node:fs';
import { join } from 'node:path';
import type { Base, Edit, Origin, PathProblem, RevisionPlan } from '../../api/changes.js';
import { batchesOf, filesOf, isSameVersion, versionOf } from '../../protocol/tree/contents.js';
import { coverOf, faultOfPath } from '../../protocol/tree/paths.js';
import { TreeReader } from '../../protocol/tree/read.js';
import { asLines, gitWith, linesOf, PACKING_MS } from '../git-run.js';
import { prepareUpload } from '../upload.js';
import { requireRoomForIgnored, requireRoomInBase, requireRoomInPlan } from './capacity.js';
import { History } from './journal.js';
import { conflictHint, itemsOf, planMerge, requireNoConflicts, rulesFor, type Target } from './merge.js';
import { findOrigin } from './origin.js';
import { finishPending } from './perform.js';
import { isKept, type Store } from './store.js';
import { askGit, type Survey, survey } from './survey.js';
import type { Merged, MergeOptions, Remote } from './types.js';

/** Moves the box's HEAD and index, and no file. It gives up in a merge or a rebase. Stdin names what stayed here. */
const FOLLOW_HEAD = `pack=$1 commit=$2 ref=$3
trap 'rm -f "$pack"' EXIT
command -v git >/dev/null || exit 0
for state in MERGE_HEAD rebase-merge rebase-apply; do [ ! -e ".git/$state" ] || exit 1; done
git index-pack --stdin <"$pack" >/dev/null
git update-ref --no-deref -m 'sandpen sync' "$ref" "$commit"
[ "$ref" = HEAD ] || git symbolic-ref HEAD "$ref"
git reset --quiet
git update-index --skip-worktree -z --stdin`;

async function surveyAgain(base: Base, origin: Origin, signal?: AbortSignal): Promise<Survey & { head?: string }> {
  if (origin.file) return { ...base, files: new Set([origin.file]) };
  const { folder, exclude, include } = origin;
  const [prepared, view] = await Promise.all([
    prepareUpload(folder, { exclude, include, signal }),
    askGit(folder, signal),
  ]);
  const now = survey(prepared, view);
  // What stayed here once always does. Else the box could fetch a credential, by an edit of .gitignore that gets applied.
  return { ...now, head: view.head, left_out: [...new Set([...base.left_out, ...now.left_out])] };
}

async function editsIn(folder: string, base: Base, { files, left_out, ignored }: Survey): Promise<Edit[]> {
  // A file of the base that git has come to ignore may hold a secret by now.
  const withheld = new Set([...left_out, ...ignored]);
  const before = new Map(base.files.map((file) => [file.path, file]));
  const paths = [...new Set([...before.keys(), ...files])].filter(
    (path) => !faultOfPath(path) && !coverOf(withheld, path),
  );
  const versions = await new TreeReader(folder).versions(paths);
  return paths.flatMap((path, index) => {
    const old = before.get(path);
    const found = versions[index] ?? null;
    // Windows has no executable bit, so its absence there is no edit.
    const after =
      found?.mode === 'file' && old?.mode === 'executable' && process.platform === 'win32'
        ? { ...found, mode: old.mode }
        : found;
    if (isSameVersion(old, after) || (old?.preexisting && !after)) return [];
    return [{ path, before: old ? versionOf(old) : null, after }];
  });
}

function boxAsTarget(remote: Remote, store: Store): Target {
  const { transport, params, signal } = remote;
  return {
    fetch: store.fromServer(remote, 'box'),
    async versions(all) {
      const found = [];
      for (const paths of batchesOf(all))
        found.push(
          await transport.call('POST /v1/{holder}/{id}/changes/versions', { params, body: { paths }, signal }),
        );
      return found.flatMap(({ versions }) => versions);
    },
    async added() {
      const { items } = await transport.call('GET /v1/{holder}/{id}/changes', { params, signal });
      return filesOf(
        items.filter(({ before }) => !before),
        'after',
      );
    },
  };
}

/** Sends the user's new commits, so that the box's next ones build on them. Returns why it did not, if so. */
async function followHead(remote: Remote, base: Base, folder: string, head: string, store: Store) {
  const { transport, params, signal } = remote;
  const [commit = '', ref = ''] = head.split(' ');
  const { branches } = await transport.call('GET /v1/{holder}/{id}/changes', { params, signal });
  if (branches.length > 0) return 'the box has commits that are not applied yet';

  const git = gitWith(['-C', folder], { signal, timeoutMs: PACKING_MS });
  const known = await git(['rev-list', '--no-walk', '--ignore-missing', '--stdin'], {
    input: asLines([commit, ...(base.commits ?? [])]),
  });
  const shared = linesOf(known).filter((id) => base.commits?.includes(id));
  const pack = join(store.folder, 'commits.pack');
  const input = asLines([commit, ...shared.map((id) => `^${id}`)]);
  await git(['pack-objects', '--revs', '--stdout', '--quiet'], { input, output: createWriteStream(pack) });
  const path = `${base.path}/.git/sandpen-sync.pack`;
  const upload = () => createReadStream(pack);
  await transport.call('PUT /v1/{holder}/{id}/files/content', { params, query: { path }, upload, signal });
  const withheld = new Set(base.left_out);
  const tracked = linesOf(await git(['ls-tree', '-r', '-z', '--name-only', commit]), '\0');
  const stdin = asLines(
    tracked.filter((name) => coverOf(withheld, name)),
    '\0',
  );
  const body = { command: ['sh', '-ec', FOLLOW_HEAD, 'sync', path, commit, ref], cwd: base.path, stdin };
  const { exit_code, stderr } = await transport.call('POST /v1/{holder}/{id}/exec', { params, body, signal });
  return exit_code === 0 || exit_code === 127
    ? undefined
    : stderr.trim().slice(-300) || 'the box is in a merge or a rebase';
}

export async function sync(remote: Remote, options: MergeOptions): Promise<Merged> {
  const { transport, params, signal } = remote;
  const readBase = () => transport.call('GET /v1/{holder}/{id}/base', { params, signal });
  let base = await readBase();
  const hint = 'Apply it to a folder here first: sandpen box apply BOX --to DIR';
  const origin = { ...base.origin, ...findOrigin(base.origin, hint) };
  const { folder } = origin;
  using history = new History(folder);
  if (await finishPending(remote, history, {})) base = await readBase();

  const now = await surveyAgain(base, origin, signal);
  requireRoomForIgnored(now);
  const edits = await editsIn(folder, base, now);
  await requireRoomInBase(edits, async () => base, 'make a new box, with --exclude.');
  const { ignored, left_out, rules, head } = now;
  const revision = { edits, ignored, left_out, rules };
  requireRoomInPlan(revision);
  const store = history.begin().openStore();
  const fetchSource = store.fromFolder(folder);
  const sides = { store, target: boxAsTarget(remote, store), fetchBase: store.fromServer(remote, 'base'), fetchSource };
  // The folder's file does not descend from one that the box had before the upload, as in a volume. So the two conflict.
  const preexisting = new Set(base.files.filter((file) => file.preexisting).map(({ path }) => path));
  const merging = edits.map((edit) => (preexisting.has(edit.path) ? { ...edit, before: null } : edit));
  const { steps, conflicts, conflicted, followed } = await planMerge(merging, sides, rulesFor('box', options));
  requireNoConflicts(conflicts, conflictHint(options));
  await fetchSource([...filesOf(steps, 'after'), ...filesOf(edits, 'after').filter(isKept)]);
  // Settling a conflict may drop what the box wrote, and a sync has no undo.
  const body = { automatic: true, note: 'Before a sync that settled conflicts' };
  const mayLose = options.conflicts !== undefined && steps.length > 0;
  const checkpoint = mayLose
    ? await transport.call('POST /v1/{holder}/{id}/checkpoints', { params, body, signal })
    : undefined;
  if (steps.length > 0) {
    const parts = { params, upload: () => store.pack({ edits: steps }), signal };
    const written = await transport.call('PUT /v1/{holder}/{id}/changes/files', parts);
    requireNoConflicts(written.conflicts, 'Run it again, or make room in the box.');
  }

  const revise = (plan: RevisionPlan) =>
    transport.call('PATCH /v1/{holder}/{id}/base', { params, upload: () => store.pack(plan, isKept), signal });
  const hasMoved = head !== undefined && head !== origin.head && base.commits !== null;
  const add_commits = hasMoved ? head.split(' ', 1) : [];
  const isSame =
    JSON.stringify([ignored, left_out, rules]) === JSON.stringify([base.ignored, base.left_out, base.rules]);
  if (edits.length > 0 || !isSame) await revise(revision);

  const problems: PathProblem[] = [];
  if (hasMoved) {
    const reason = await followHead(remote, { ...base, left_out }, folder, head, store);
    if (reason) problems.push({ path: 'your new commits', reason });
    else await revise({ edits: [], add_commits, origin: { ...origin, head } });
  }
  return {
    folder,
    items: itemsOf(steps),
    next_cursor: null,
    conflicted,
    followed,
    branches: [],
    left_out: problems,
    checkpoint: checkpoint?.id,
    warnings: checkpoint?.warnings,
  };
}
