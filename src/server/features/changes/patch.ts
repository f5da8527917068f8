import { pipeline, Readable } from 'node:stream';
import { createDeflate } from 'node:zlib';
import type { Edit, FileVersion, VersionAt } from '../../../api/changes.js';
import { SandpenError } from '../../../api/errors.js';
import { filterPaced, paced } from '../../../protocol/pace.js';
import { bundled } from '../../../protocol/paths.js';
import { piecesOf } from '../../../protocol/pieces.js';
import { type Chunks, ContentHasher, filesOf } from '../../../protocol/tree/contents.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { gather } from '../../platform/util/growable-buffer.js';
import { type Asker, openHelperBox, quoted, type WorkContext } from '../../sandbox/execs/box-client.js';

export type Format = 'patch' | 'text' | 'stat';

/** Each yields every distinct content once, in any order. */
export interface Sources {
  base(files: VersionAt[]): AsyncIterable<[VersionAt, Buffer]>;
  box(files: VersionAt[]): AsyncIterable<[VersionAt, Bytes]>;
}

const GIT_MODES = { file: '100644', executable: '100755', link: '120000' };
const FLAGS = { patch: ['--patch', '--binary'], text: ['--patch'], stat: ['--stat=80', '--summary'] };
const TIMEOUT_SECONDS = 600;
const NO_FILE = '0'.repeat(40);
const BASE85 = '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~';
const LINE_BYTES = 52;

const DIFF_SCRIPT = `git() { ${bundled('git').join(' ')} -c core.quotePath=false -c fastimport.unpackLimit=0 -c pack.compression=0 "$@"; }
export GIT_DIR=/tmp/repo GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null
git init --quiet --bare --template=
git fast-import --quiet </tmp/commits
git diff-tree -r --find-renames "$@" before after >/tmp/patch`;

/** In git's C style. */
function quotePath(path: string): string {
  const octal = (char: string) =>
    [...Buffer.from(char)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');
  return `"${path.replace(/["\\\p{Cc}]/gu, octal)}"`;
}

const quoteIfOdd = (path: string): string => (/["\\\p{Cc}]/u.test(path) ? quotePath(path) : path);

/** Two commits that differ by these edits, for `git fast-import`. */
async function* commitsOf(edits: Edit[], sources: Sources): Bytes {
  const marks = new Map<string, number>();
  async function* blob({ hash, size }: VersionAt, content: Chunks): Bytes {
    marks.set(hash, marks.size + 1);
    yield Buffer.from(`blob\nmark :${marks.size}\ndata ${size}\n`);
    yield* content;
  }
  for await (const [file, bytes] of sources.base(filesOf(edits, 'before'))) yield* blob(file, [bytes]);
  const unseen = await filterPaced(filesOf(edits, 'after'), ({ hash }) => !marks.has(hash));
  for await (const [file, content] of sources.box(unseen)) yield* blob(file, content);
  for (const side of ['before', 'after'] as const) {
    yield Buffer.from(`commit refs/heads/${side}\ncommitter <sandpen> 0 +0000\ndata 0\n`);
    for (const { path, mode, hash } of filesOf(edits, side))
      yield Buffer.from(`M ${GIT_MODES[mode]} :${marks.get(hash)} ${quotePath(path)}\n`);
  }
}

/** An org at its quota of boxes must still get its diffs, so their helpers are exempt from it, and have this bound. */
const HELPERS_PER_ORG = 8;
const helpers = new Map<string, number>();

function takeTurn(org_id: string): Disposable {
  const add = (count: number) => helpers.set(org_id, (helpers.get(org_id) ?? 0) + count);
  if ((helpers.get(org_id) ?? 0) >= HELPERS_PER_ORG)
    throw new SandpenError('quota_exceeded', `${HELPERS_PER_ORG} patches are being read already.`, 'Try again soon.');
  add(1);
  return { [Symbol.dispose]: () => void add(-1) };
}

/** Git reads the box's bytes in a helper box, where neither the server nor the box that wrote them is in reach. */
async function* diffByGit(context: WorkContext, asker: Asker, edits: Edit[], sources: Sources, format: Format): Bytes {
  using _ = takeTurn(asker.caller.org_id);
  await using helper = await openHelperBox(context, asker, { image: 'host', exempt: true });
  const { client } = helper;
  await client.write('/tmp/commits', paced(commitsOf(edits, sources)));
  const command = ['sh', '-ec', DIFF_SCRIPT, 'diff', ...FLAGS[format]];
  const { exit_code, stderr } = await client.exec({ command, timeout: TIMEOUT_SECONDS });
  if (exit_code !== 0) {
    const hint = 'List the changes instead: sandpen box diff BOX --json';
    throw new SandpenError('file_error', `Git could not make the patch.${quoted(stderr)}`, hint);
  }
  yield* client.read('/tmp/patch');
}

function base85Line(bytes: Buffer): string {
  const padded = Buffer.concat([bytes], Math.ceil(bytes.length / 4) * 4);
  let line = String.fromCharCode(bytes.length + (bytes.length <= 26 ? 64 : 70));
  for (let at = 0; at < padded.length; at += 4) {
    const word = padded.readUInt32BE(at);
    for (let unit = 85 ** 4; unit >= 1; unit /= 85) line += BASE85[Math.floor(word / unit) % 85];
  }
  return `${line}\n`;
}

async function* literal(size: number, content: Chunks): AsyncGenerator<string> {
  yield `GIT binary patch\nliteral ${size}\n`;
  // A failure destroys the deflater, whose reader then throws it.
  const deflated = pipeline(Readable.from(content), createDeflate({ level: 1 }), () => {});
  for await (const piece of piecesOf(deflated, LINE_BYTES * 1000)) {
    let lines = '';
    for (let at = 0; at < piece.length; at += LINE_BYTES) lines += base85Line(piece.subarray(at, at + LINE_BYTES));
    yield lines;
  }
  yield '\n';
}

function modeLines(before: FileVersion | null, after: FileVersion | null): string {
  if (!before || !after)
    return `${after ? 'new' : 'deleted'} file mode ${GIT_MODES[(before ?? after)?.mode ?? 'file']}\n`;
  return before.mode === after.mode ? '' : `old mode ${GIT_MODES[before.mode]}\nnew mode ${GIT_MODES[after.mode]}\n`;
}

/** Git cannot diff a file whose old bytes are gone. It does take a binary patch that only names them, so this writes one. */
async function* wholeFile(edit: Edit, sources: Sources, format: Format): AsyncGenerator<string> {
  const { path, before, after } = edit;
  if (format === 'stat') return yield ` ${quoteIfOdd(path)} | Bin ${before?.size ?? 0} -> ${after?.size ?? 0} bytes\n`;
  if (before && after && (before.mode === 'link') !== (after.mode === 'link')) {
    yield* wholeFile({ ...edit, after: null }, sources, format);
    return yield* wholeFile({ ...edit, before: null }, sources, format);
  }
  const [a, b] = [quoteIfOdd(`a/${path}`), quoteIfOdd(`b/${path}`)];
  yield `diff --git ${a} ${b}\n${modeLines(before, after)}`;
  if (before?.hash === after?.hash) return;
  if (format === 'text')
    return yield `Binary files ${before ? a : '/dev/null'} and ${after ? b : '/dev/null'} differ\n`;

  const gitIdOf = (bytes: Buffer) => new ContentHasher(bytes.length, true).update(bytes).digest().git_id;
  let oldId = before ? before.git_id : NO_FILE;
  if (!oldId) for await (const [, bytes] of sources.base(filesOf([edit], 'before'))) oldId = gitIdOf(bytes);
  if (!after) {
    yield `index ${oldId}..${NO_FILE}\n`;
    return yield* literal(0, []);
  }
  for await (const [, content] of sources.box([{ path, ...after }])) {
    const small = after.git_id ? undefined : await gather(content);
    yield `index ${oldId}..${small ? gitIdOf(small) : after.git_id}\n`;
    yield* literal(after.size, small ? [small] : content);
  }
}

export async function* patchOf(
  context: WorkContext,
  asker: Asker,
  edits: Edit[],
  sources: Sources,
  format: Format,
): Bytes {
  const isKept = ({ before, after }: Edit) => !before?.git_id && !after?.git_id;
  if (edits.some(isKept)) yield* diffByGit(context, asker, edits.filter(isKept), sources, format);
  for await (const edit of paced(edits.filter((each) => !isKept(each))))
    for await (const text of wholeFile(edit, sources, format)) yield Buffer.from(text);
}
