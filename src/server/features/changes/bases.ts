import type { Base, VersionAt } from '../../../api/changes.js';
import { SandpenError } from '../../../api/errors.js';
import { MiB } from '../../../api/limits.js';
import { filterPaced, indexPaced, mapPaced, paced } from '../../../protocol/pace.js';
import { bytesOf, ContentHasher, changedMeanwhile } from '../../../protocol/tree/contents.js';
import { bytesAreDamaged } from '../../platform/blobs/blobs-verified.js';
import { makeDurable } from '../../platform/database/durability.js';
import type { BoxRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { newId } from '../../platform/util/ids.js';
import { parseLong, stringifyLong } from '../../platform/util/long-json.js';
import type { BlobTracker } from '../../resources/storage/blob-tracker.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { labelOf, listBoxes, settingsOf } from '../../sandbox/boxes/rows.js';
import { ContentWriter } from './content-writer.js';

/** A box keeps this many of its latest bases, in use or not: a fork or a diff that is under way may have read the id of one. */
const LATEST = 3;
/** A smaller manifest takes too little time to parse to be worth remembering. */
const LARGE_MANIFEST_BYTES = MiB;

type Offsets = Record<string, number>;

/** A base has two blobs: its contents, and this. */
export interface StoredBase extends Base {
  id: string;
  org_id: string;
  root_id: string;
  /** By the id of the base whose blob holds them, where contents start. Only this base and its root are named. */
  offsets: Record<string, Offsets>;
}

const contentsKey = (org_id: string, id: string) => `${org_id}/bases/${id}`;
const manifestKey = (org_id: string, id: string) => `${org_id}/bases/${id}.json`;
const hashOf = ({ hash }: VersionAt) => hash;

function noBase(box: BoxRow): SandpenError {
  const message = `The box ${labelOf(box)} has no upload or repo to compare its files with.`;
  return new SandpenError(
    'not_found',
    message,
    'Make a box with --upload or --repo, or copy files out: sandpen box cp',
  );
}

export type Bases = ReturnType<typeof createBases>;

/** Bases are kept by the server, where no box can forge one. A box's settings name its base, so that follows its disk. */
export function createBases({ db, clock }: Platform, boxes: Boxes, blobTracker: BlobTracker) {
  /** A large apply reads its base for each batch of files. A base never changes, so the latest stays until memory is needed. */
  let latest: WeakRef<StoredBase> | undefined;
  const filesByHash = new WeakMap<StoredBase, Map<string, VersionAt>>();

  async function of(box: BoxRow): Promise<StoredBase> {
    const { base } = settingsOf(box);
    if (!base) throw noBase(box);
    const known = latest?.deref();
    if (known?.id === base && known.org_id === box.org_id) return known;
    const manifest = await bytesOf(blobTracker.read(manifestKey(box.org_id, base)));
    const stored = (await parseLong(manifest)) as StoredBase;
    if (manifest.length >= LARGE_MANIFEST_BYTES) latest = new WeakRef(stored);
    return stored;
  }

  /** One pass over a blob. `files` are sorted by their starts. */
  async function* readBlob(
    key: string,
    files: { file: VersionAt; start: number }[],
  ): AsyncGenerator<[VersionAt, Buffer]> {
    const chunks = blobTracker.read(key)[Symbol.asyncIterator]();
    let chunk: Uint8Array = Buffer.alloc(0);
    let chunkStart = 0;
    try {
      for (const { file, start } of files) {
        const parts: Uint8Array[] = [];
        for (;;) {
          parts.push(chunk.subarray(Math.max(0, start - chunkStart), Math.max(0, start + file.size - chunkStart)));
          if (chunkStart + chunk.length >= start + file.size) break;
          chunkStart += chunk.length;
          const next = await chunks.next();
          if (next.done) throw bytesAreDamaged(key);
          chunk = next.value;
          if (chunkStart <= start) parts.length = 0;
        }
        const bytes = Buffer.concat(parts);
        if (new ContentHasher(file.size).update(bytes).digest().hash !== file.hash) throw bytesAreDamaged(key);
        yield [file, bytes];
      }
    } finally {
      await chunks.return?.();
    }
  }

  /** Yields each distinct content once, in the order in which they are stored. */
  async function* read(base: StoredBase, files: VersionAt[]): AsyncGenerator<[VersionAt, Buffer]> {
    const known = filesByHash.get(base) ?? (await indexPaced(base.files, hashOf));
    filesByHash.set(base, known);
    let missing = [...(await indexPaced(files, hashOf)).values()];
    for (const [id, offsets] of Object.entries(base.offsets)) {
      const isHere = ({ hash, size }: VersionAt) => hash in offsets && known.get(hash)?.size === size;
      const here = await mapPaced(await filterPaced(missing, isHere), (file) => ({
        file,
        start: offsets[file.hash] ?? 0,
      }));
      here.sort((a, b) => a.start - b.start || a.file.size - b.file.size);
      missing = await filterPaced(missing, (file) => !isHere(file));
      if (here.length > 0) yield* paced(readBlob(contentsKey(base.org_id, id), here));
    }
    for (const { path } of missing) throw changedMeanwhile(path);
  }

  /** Makes the box's next base. `make` writes the contents that `earlier`'s root lacks, and returns the rest. */
  async function add(box: BoxRow, earlier: StoredBase | undefined, make: (writer: ContentWriter) => Promise<Base>) {
    const { org_id } = box;
    const id = newId('upload');
    const root_id = earlier?.root_id ?? id;
    const keys = [contentsKey(org_id, id), manifestKey(org_id, id)] as const;
    await boxes.requireCapacity('disk');
    try {
      using writer = new ContentWriter((content) => blobTracker.put(keys[0], content));
      const base = await make(writer);
      const offsets = { [root_id]: earlier?.offsets[root_id] ?? {}, [id]: writer.offsets };
      const manifest = stringifyLong({ ...base, id, org_id, root_id, offsets } satisfies StoredBase);
      const [bytes, stored] = await Promise.all([writer.finish(), blobTracker.put(keys[1], manifest)]);
      const row = { id, org_id, box_id: box.id, root_id, size: bytes + stored.size, created_at: clock.now() };
      await db.transaction().execute(async (trx) => {
        await trx.insertInto('bases').values(row).execute();
        for (const key of keys) await blobTracker.commit(trx, key);
      });
    } catch (error) {
      for (const key of keys) await blobTracker.release(db, key);
      throw error;
    }
    await boxes.amend(box.id, undefined, (settings) => {
      if (!earlier || settings.base === earlier.id) return { ...settings, base: id };
      throw new SandpenError('wrong_state', `The box ${labelOf(box)} was rolled back meanwhile.`, 'Run it again.');
    });
    // Other requests inside a box wait for no fsync. With an older base, what a sync wrote would count as the box's work.
    await makeDurable(db);
  }

  /** Frees the org's bases that no box or checkpoint needs. */
  async function collect(org_id: string): Promise<void> {
    const rows = await db.selectFrom('bases').selectAll().where('org_id', '=', org_id).orderBy('id', 'desc').execute();
    const live = await listBoxes(db, { org_id });
    const checkpoints = await db.selectFrom('checkpoints').select('base').where('base', 'is not', null).execute();
    const needed = new Set([...live.map((box) => settingsOf(box).base), ...checkpoints.map(({ base }) => base)]);
    const spare = new Map(live.map(({ id }) => [id, LATEST]));
    for (const { id, box_id, root_id } of rows) {
      const left = spare.get(box_id) ?? 0;
      spare.set(box_id, left - 1);
      if (left > 0 || needed.has(id)) needed.add(id).add(root_id);
    }
    const unused = rows.filter(({ id }) => !needed.has(id));
    for (const { id } of unused) {
      await db.transaction().execute(async (trx) => {
        await trx.deleteFrom('bases').where('id', '=', id).execute();
        for (const key of [contentsKey(org_id, id), manifestKey(org_id, id)]) await blobTracker.release(trx, key);
      });
    }
    if (unused.length > 0) await blobTracker.sweep();
  }

  async function collectAll(): Promise<void> {
    for (const { org_id } of await db.selectFrom('bases').select('org_id').distinct().execute()) await collect(org_id);
  }

  return { of, read, add, collect, collectAll };
}
