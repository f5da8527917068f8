// The guest's part in a diff and a sync. It is loaded on first use, because every idle box would pay for it.

import { appendFileSync, existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Edit, PathProblem } from '../api/changes.js';
import { SandpenError } from '../api/errors.js';
import { LIMITS } from '../api/limits.js';
import type { GuestOp } from '../protocol/guest.js';
import { BUNDLE_DIR, bundled, PRIVATE_DIR } from '../protocol/paths.js';
import { piecesOf } from '../protocol/pieces.js';
import { CHUNK_BYTES } from '../protocol/place.js';
import { TarReader } from '../protocol/tar.js';
import {
  bytesOf,
  type Chunks,
  contentsIn,
  filesOf,
  isSameVersion,
  readPlan,
  tarEntry,
  verified,
} from '../protocol/tree/contents.js';
import { listFiles } from '../protocol/tree/list.js';
import { findObstacles } from '../protocol/tree/obstacles.js';
import { readContent, TreeReader } from '../protocol/tree/read.js';
import { inOrder, writeSteps } from '../protocol/tree/write.js';
import { flush } from './flush.js';
import type { Handlers } from './handler.js';

/** The guest is the box's root, so git must run nothing that a repo's config names. */
const GIT_FLAGS = ['-c', 'core.fsmonitor=', '-c', 'core.hooksPath=/dev/null', '--no-pager'];
const GIT_VARIABLES = { GIT_CONFIG_NOSYSTEM: '1', GIT_ALLOW_PROTOCOL: '', GIT_NO_LAZY_FETCH: '1' };
/** On the box's own disk, since the files of a sync may be large. */
const STAGING = '/tmp/.sandpen-sync-';
/** A .gitignore or a config can be a pipe, on which git would wait for ever. */
const TIMEOUT_MS = { packing: 3600_000, other: 120_000 };

async function* runGit(args: string[], input = ''): AsyncGenerator<Uint8Array> {
  if (!existsSync(`${BUNDLE_DIR}/bin/git`))
    throw new SandpenError('wrong_state', "This box's bundle has no git.", 'Make a new one: sandpen bundle release');
  const stdin = input === '' ? 'ignore' : Buffer.from(input);
  const timeout = args.includes('pack-objects') ? TIMEOUT_MS.packing : TIMEOUT_MS.other;
  const child = Bun.spawn([...bundled('git'), ...GIT_FLAGS, ...args], {
    env: GIT_VARIABLES,
    stdin,
    stderr: 'pipe',
    timeout,
  });
  try {
    const complaint = child.stderr.text();
    yield* child.stdout;
    if ((await child.exited) === 0) return;
    const message = `Git failed in the box: ${(await complaint).trim().slice(-500)}`;
    throw new SandpenError('file_error', message, "Look at the box's repo: sandpen box exec BOX -- git status");
  } finally {
    child.kill();
  }
}

type Channel = Parameters<Handlers<'tree.list'>['tree.list']>[1];

async function sendAll(channel: Channel, content: Chunks): Promise<void> {
  channel.send({});
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield* content;
  }
  for await (const data of piecesOf(chunks(), CHUNK_BYTES)) await channel.sendData({ kind: 'stdout', data });
}

/** Writes take turns, since one that is sent again may overtake the first. */
let lastWrite: Promise<unknown> = Promise.resolve();

/** Makes all the edits, or none. One that is made already is no conflict, so a write can be sent again. */
async function edit(top: string, edits: Edit[], staging: string): Promise<PathProblem[]> {
  const tree = new TreeReader(top);
  const found = await tree.versions(edits.map(({ path }) => path));
  const due = edits.filter(({ after }, index) => !isSameVersion(after, found[index]));
  const stale = edits.filter(
    ({ before, after }, index) => ![before, after].some((each) => isSameVersion(each, found[index])),
  );
  const conflicts = [
    ...stale.map(({ path }) => ({ path, reason: 'the box is changing it just now' })),
    ...findObstacles(tree, due),
  ];
  if (conflicts.length === 0) for await (const _ of writeSteps(top, inOrder(due), (hash) => join(staging, hash)));
  return conflicts;
}

export const treeHandlers: Handlers<Extract<GuestOp, `tree.${string}`>> = {
  async 'tree.list'({ path, rules }, channel) {
    const isEmpty = new TreeReader(path).children('').size === 0;
    const git = (args: string[], input?: string) => bytesOf(runGit(args, input));
    const files = isEmpty ? [] : (await listFiles(path, { git, rules, scratch: PRIVATE_DIR })).files;
    await sendAll(channel, [Buffer.from([...files].map((name) => `${name}\0`).join(''))]);
  },

  'tree.hash': async ({ path, files }) => ({ versions: await new TreeReader(path).versions(files) }),

  async 'tree.read'({ path, files }, channel) {
    async function* tar(): AsyncGenerator<Uint8Array> {
      for (const file of files)
        yield* tarEntry({ name: file.hash, size: file.size }, verified(readContent(join(path, file.path), file), file));
    }
    await sendAll(channel, tar());
  },

  'tree.flush': ({ path, files }) => flush(path, files),

  'tree.git': ({ path, args, input }, channel) =>
    sendAll(channel, runGit(['-C', path, '--git-dir', '.git', ...args], input)),

  async 'tree.write'({ path }, channel) {
    const tar = new TarReader(channel.bytes());
    const { edits }: { edits: Edit[] } = JSON.parse(`${await readPlan(tar)}`);
    const staging = `${STAGING}${crypto.randomUUID()}`;
    mkdirSync(staging, { recursive: true, mode: 0o700 });
    try {
      for await (const [{ hash }, content] of contentsIn(tar, filesOf(edits, 'after'))) {
        writeFileSync(join(staging, hash), '');
        for await (const chunk of content) appendFileSync(join(staging, hash), chunk);
      }
      const writing = lastWrite.then(() => edit(path, edits, staging));
      lastWrite = writing.catch(() => {});
      return { conflicts: (await writing).slice(0, LIMITS.pathsAtOnce) };
    } finally {
      rmSync(staging, { recursive: true, force: true });
    }
  },
};
