import type { FileVersion, PathProblem, VersionAt } from '../../../api/changes.js';
import { SandpenError } from '../../../api/errors.js';
import { LIMITS, MiB } from '../../../api/limits.js';
import { formatSize } from '../../../api/units.js';
import { type GuestRequests, guestReplies } from '../../../protocol/guest.js';
import { forEachPaced, indexPaced, mapPaced } from '../../../protocol/pace.js';
import { TarReader } from '../../../protocol/tar.js';
import { batchesOf, contentsIn } from '../../../protocol/tree/contents.js';
import type { Bytes } from '../../platform/blobs/blobs.js';
import { gather } from '../../platform/util/growable-buffer.js';
import type { Guest } from '../../sandbox/boxes/guest-client.js';

const LISTING_BYTES = 64 * MiB;
/** A listing has files that no base will have, such as those that the user's own folder ignores. */
const LISTED_FILES = 10 * LIMITS.baseFiles;
const GIT_TEXT_BYTES = 16 * MiB;

type Streaming = 'tree.list' | 'tree.read' | 'tree.git';

export function tooManyFiles(): SandpenError {
  const message = `The box's folder has over ${LIMITS.baseFiles} files that git does not ignore.`;
  return new SandpenError('too_large', message, 'Name the folders of packages and builds in its .gitignore.');
}

function* linesOf(bytes: Buffer, end: string): Generator<string> {
  for (let start = 0, at = bytes.indexOf(end); at >= 0; start = at + 1, at = bytes.indexOf(end, start))
    yield bytes.toString('utf8', start, at);
}

/** A folder in a box. Nothing that the guest says of it is taken on trust: sizes are bounded, and contents verified. */
export class BoxTree {
  readonly path: string;
  readonly #guest: Guest;
  readonly #signal: AbortSignal;

  constructor(guest: Guest, path: string, signal: AbortSignal) {
    this.#guest = guest;
    this.path = path;
    this.#signal = signal;
  }

  /** The paths that git does not ignore, by the box's rules and these. */
  async list(rules: string): Promise<string[]> {
    const names = await gather(this.#receive('tree.list', { path: this.path, rules }, LISTING_BYTES));
    const paths = new Set<string>();
    await forEachPaced(linesOf(names, '\0'), (path, index) => {
      if (index === LISTED_FILES) throw tooManyFiles();
      paths.add(path);
    });
    return [...paths];
  }

  async versions(paths: string[]): Promise<(FileVersion | null)[]> {
    const all: (FileVersion | null)[] = [];
    for (const files of batchesOf(paths)) {
      // Large files take a while to hash, so this has no timeout.
      using call = await this.#guest.open('tree.hash', { path: this.path, files }, this.#signal);
      const { versions } = await call.expect(guestReplies.versions);
      const isSound = (version: FileVersion | null) =>
        !version || (version.git_id !== undefined) === version.size > LIMITS.mergedFileBytes;
      if (versions.length !== files.length || !versions.every(isSound)) await call.reject();
      all.push(...versions);
    }
    return all;
  }

  /** Yields each distinct content once. */
  async *read(wanted: VersionAt[]): AsyncGenerator<[VersionAt, Bytes]> {
    const distinct = await indexPaced(wanted, ({ hash }) => hash);
    for (const files of batchesOf([...distinct.values()])) {
      const most = files.reduce((sum, { size }) => sum + size + 2048, 0);
      yield* contentsIn(new TarReader(this.#receive('tree.read', { path: this.path, files }, most)), files);
    }
  }

  async write(tar: Bytes): Promise<PathProblem[]> {
    using call = await this.#guest.open('tree.write', { path: this.path }, this.#signal);
    return (await call.send(tar, guestReplies.conflicts)).conflicts;
  }

  async unpack(tar: Bytes): Promise<void> {
    using call = await this.#guest.open('archive.write', { path: this.path }, this.#signal);
    await call.send(tar, guestReplies.done);
  }

  /**
   * Call it before a base names these files. One that a power cut took from the box would count as the box's own change,
   * and the next apply would take it from the user's folder too.
   */
  async flush(changed: { path: string }[]): Promise<void> {
    if (changed.length === 0) return;
    const files = changed.length <= LIMITS.pathsAtOnce ? changed.map(({ path }) => path) : undefined;
    using call = await this.#guest.open('tree.flush', { path: this.path, files }, this.#signal);
    await call.expect(guestReplies.done);
  }

  git(args: string[], input: string[], most: number, end = '\n'): Bytes {
    const lines = input.map((line) => `${line}${end}`).join('');
    return this.#receive('tree.git', { path: this.path, args, input: lines }, most);
  }

  /** With `-z`, lines end in a NUL. */
  async gitLines(args: string[], input: string[] = [], inputEnd = '\n'): Promise<string[]> {
    const output = await gather(this.git(args, input, GIT_TEXT_BYTES, inputEnd));
    return mapPaced(linesOf(output, args.includes('-z') ? '\0' : '\n'), (line) => line);
  }

  async *#receive<Op extends Streaming>(op: Op, fields: GuestRequests[Op], most: number): Bytes {
    using call = await this.#guest.open(op, fields, this.#signal);
    await call.expect(guestReplies.done);
    let bytes = 0;
    for await (const { data } of call.receive(guestReplies.done)) {
      bytes += data.length;
      if (bytes <= most) yield data;
      else if (op === 'tree.list') throw tooManyFiles();
      else throw new SandpenError('too_large', `The box sent over ${formatSize(most)}.`, 'Ask it for less at a time.');
    }
  }
}
