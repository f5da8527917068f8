import {
  type Changes,
  type changeRoutes,
  type Edit,
  RevisionPlan,
  UploadPlan,
  WritePlan,
} from '../../../api/changes.js';
import { ignore, SandpenError } from '../../../api/errors.js';
import { LIMITS } from '../../../api/limits.js';
import { formatSize } from '../../../api/units.js';
import { forEachPaced } from '../../../protocol/pace.js';
import { TarReader } from '../../../protocol/tar.js';
import { bytesOf, contentsIn, filesOf, readPlan, tarEntry } from '../../../protocol/tree/contents.js';
import { faultOfPath } from '../../../protocol/tree/paths.js';
import { type Bytes, started } from '../../platform/blobs/blobs.js';
import type { Call, HandlersOf } from '../../platform/calls.js';
import { afterTransaction } from '../../platform/database/after-commit.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { inBackground, repeat } from '../../platform/util/async.js';
import { stringifyLong } from '../../platform/util/long-json.js';
import type { BlobTracker } from '../../resources/storage/blob-tracker.js';
import type { FindTarget } from '../../sandbox/boxes/index.js';
import { readBox, settingsOf } from '../../sandbox/boxes/rows.js';
import type { WorkContext } from '../../sandbox/execs/box-client.js';
import { boundedUpload } from '../../sandbox/files/uploads.js';
import { createBases } from './bases.js';
import { BoxTree } from './box-tree.js';
import { packCommits } from './branches.js';
import { compare } from './compare.js';
import { patchOf, type Sources } from './patch.js';
import { parsePlan } from './plans.js';
import { recordClone, recordRevision, recordUpload } from './record.js';

/** Recent lists are remembered, so that the patch for one needs no second look at every file. */
const REMEMBERED = { lists: 16, items: 5000 };

type ChangeCall = Omit<Call<'GET /v1/{holder}/{id}/changes'>, 'query' | 'body'>;

function requireSafePath(path: string): void {
  const fault = faultOfPath(path);
  if (fault) throw new SandpenError('invalid_request', `${JSON.stringify(path)} cannot be used: ${fault}.`);
}

export type ChangeTracking = ReturnType<typeof createChanges>;

/** What a box has changed, against a base that the server keeps. Merging is the client's work, since it has the folder. */
export function createChanges(context: WorkContext, blobTracker: BlobTracker) {
  const { db, boxes, bus, audit, exclusively } = context;
  const bases = createBases(context, boxes, blobTracker);
  const recent = new Map<string, Changes>();

  const collect = (org_id: string) => void inBackground(context, 'freeing bases', bases.collect(org_id));
  bus.on('box.changed', async (trx, { box }) => {
    if (box.deleted_at !== null && settingsOf(box).base) await afterTransaction(trx, () => collect(box.org_id));
  });

  function receive({ upload, headers }: ChangeCall): TarReader {
    return new TarReader(boundedUpload(context, upload, headers));
  }

  /** An apply has just used the box. A later revision, such as an undo's, must not wake it, and names no new file of its. */
  async function flushIfRunning(id: string, path: string, edits: Edit[], signal: AbortSignal): Promise<void> {
    using _ = boxes.hold(id);
    const box = await readBox(db, id);
    if (box.state === 'running') await new BoxTree(boxes.guestOf(box), path, signal).flush(edits);
  }

  function handlers(findTarget: FindTarget): HandlersOf<typeof changeRoutes> {
    const boxOf = async (call: ChangeCall) => readBox(db, (await findTarget(call)).box_id);

    /** The box stays awake for as long as the call lasts. */
    async function wake(call: ChangeCall, action: string) {
      const target = await findTarget(call);
      const box = await target.awake();
      boxes.holdUntil(box.id, call.signal);
      await audit(db, call.caller, action, box.id);
      return { box, cwd: target.cwd, treeAt: (path: string) => new BoxTree(boxes.guestOf(box), path, call.signal) };
    }

    async function open(call: ChangeCall, action = 'changes.read') {
      const { box, treeAt } = await wake(call, action);
      const base = await bases.of(box);
      return { base, tree: treeAt(base.path) };
    }

    return {
      async 'GET /v1/{holder}/{id}/changes'(call) {
        const { base, tree } = await open(call);
        const changes = await compare(tree, base);
        if (changes.items.length <= REMEMBERED.items) recent.set(`${base.id}/${changes.id}`, changes);
        for (const key of [...recent.keys()].slice(0, -REMEMBERED.lists)) recent.delete(key);
        return changes;
      },

      async 'GET /v1/{holder}/{id}/changes/patch'(call) {
        const { base, tree } = await open(call);
        const wanted = call.query.changes;
        const { id, items } = recent.get(`${base.id}/${wanted}`) ?? (await compare(tree, base));
        if (wanted && id !== wanted)
          throw new SandpenError(
            'wrong_state',
            'The box has changed since that list was made.',
            'List its changes again.',
          );
        const bytes = items.reduce((sum, { after }) => sum + (after?.size ?? 0), 0);
        if (bytes > LIMITS.changedBytes) {
          const message = `The changed files hold over ${formatSize(LIMITS.changedBytes)}.`;
          throw new SandpenError('too_large', message, 'List them instead: sandpen box diff BOX --json');
        }
        const sources: Sources = { base: (files) => bases.read(base, files), box: (files) => tree.read(files) };
        return { chunks: await started(patchOf(context, call, items, sources, call.query.format), call.signal) };
      },

      async 'POST /v1/{holder}/{id}/changes/contents'(call) {
        const { from, files } = call.body;
        await forEachPaced(files, ({ path }) => requireSafePath(path));
        const { base, tree } = await open(call);
        async function* tar(): Bytes {
          for await (const [{ hash, size }, content] of from === 'box' ? tree.read(files) : bases.read(base, files))
            yield* tarEntry({ name: hash, size }, content instanceof Uint8Array ? [content] : content);
        }
        return { chunks: await started(tar(), call.signal) };
      },

      async 'POST /v1/{holder}/{id}/changes/versions'(call) {
        await forEachPaced(call.body.paths, requireSafePath);
        return { versions: await (await open(call)).tree.versions(call.body.paths) };
      },

      async 'POST /v1/{holder}/{id}/changes/commits'(call) {
        const { tree } = await open(call);
        return { chunks: await started(packCommits(tree, call.body.want, call.body.have), call.signal) };
      },

      async 'PUT /v1/{holder}/{id}/changes/files'(call) {
        const { tree } = await open(call, 'changes.write');
        const tar = receive(call);
        const plan = await parsePlan(WritePlan, await readPlan(tar));
        await forEachPaced(plan.edits, ({ path }) => requireSafePath(path));
        // The guest checks nothing in a plan, so it gets only the fields that the schema has kept.
        const json = await bytesOf(stringifyLong(plan));
        async function* forGuest(): Bytes {
          yield* tarEntry({ name: 'plan.json', size: json.length }, [json]);
          for await (const [{ hash, size }, content] of contentsIn(tar, filesOf(plan.edits, 'after')))
            yield* tarEntry({ name: hash, size }, content);
        }
        const conflicts = await tree.write(forGuest());
        if (conflicts.length === 0) await tree.flush(plan.edits);
        return { conflicts };
      },

      async 'GET /v1/{holder}/{id}/base'(call) {
        const { path, origin, files, commits, ignored, left_out, rules } = await bases.of(await boxOf(call));
        return { path, origin, files, commits, ignored, left_out, rules };
      },

      async 'PUT /v1/{holder}/{id}/base'(call) {
        const { box, cwd, treeAt } = await wake(call, 'base.upload');
        const tar = receive(call);
        const plan = await parsePlan(UploadPlan, await readPlan(tar));
        await bases.add(box, undefined, (writer) => recordUpload(treeAt(cwd), plan, tar, writer));
      },

      async 'PATCH /v1/{holder}/{id}/base'(call) {
        const { id, org_id } = await boxOf(call);
        const tar = receive(call);
        const plan = await parsePlan(RevisionPlan, await readPlan(tar));
        await exclusively(`base ${id}`, async () => {
          const box = await readBox(db, id);
          const base = await bases.of(box);
          await bases.add(box, base, async (writer) => {
            const revised = await recordRevision(bases, base, plan, tar, writer);
            await flushIfRunning(id, base.path, plan.edits, call.signal);
            return revised;
          });
        });
        await audit(db, call.caller, 'base.revise', id);
        collect(org_id);
      },
    };
  }

  return {
    handlers,
    /** A repo that is too large for a base, or a guest that is too old for one, still gives a box. */
    async recordClone(box: BoxRow, path: string, signal: AbortSignal): Promise<void> {
      using _ = boxes.hold(box.id);
      const tree = new BoxTree(boxes.guestOf(box), path, signal);
      const refusals = ignore('too_large', 'invalid_request', 'wrong_state');
      await bases.add(box, undefined, (writer) => recordClone(tree, writer)).catch(refusals);
    },
    run: () => repeat(context, 'freeing bases', 600_000, bases.collectAll),
  };
}
