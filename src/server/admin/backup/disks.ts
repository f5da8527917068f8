import type { Summary } from '../../../api/backup.js';
import { hasCode, messageOf } from '../../../api/errors.js';
import type { AddPart } from '../../../protocol/parts.js';
import type { BoxRow, Database } from '../../platform/database/schema.js';
import { newId } from '../../platform/util/ids.js';
import { layersOf } from '../../resources/environments/index.js';
import type { LayerGC } from '../../resources/images/layer-gc.js';
import type { Archive } from '../../runtime/archive.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { listBoxes, rewriteBox, settingsOf } from '../../sandbox/boxes/rows.js';

interface Parts {
  boxes: Boxes;
  images: LayerGC;
  archive: Archive;
  /** The backup's own database. */
  copy: Database;
  add: AddPart;
  signal: AbortSignal;
}

/**
 * Adds the layers, and each box's disk. A box is frozen only for a snapshot, as for a fork, and never waits on the
 * client. It may have changed since the database was copied, so its row there is made to fit the disk.
 */
export async function addDisks({ boxes, images, archive, copy, add, signal }: Parts) {
  const { layers } = boxes.driver.disks;
  const added = new Set<string>();
  const summary: Pick<Summary, 'boxes' | 'left_out'> = { boxes: 0, left_out: [] };

  /** Returns whether all were still there. */
  async function addLayers(ids: string[]): Promise<boolean> {
    using _ = await images.hold(ids);
    for (const id of ids) {
      if (added.has(id) || !(await layers.has(id))) continue;
      await archive.packLayer(id, (tree) => add(`layers/${id}`, tree));
      added.add(id);
    }
    return ids.every((id) => added.has(id));
  }

  function noteFailure({ id }: BoxRow, error: unknown): undefined {
    if (!hasCode(error, 'not_found', 'wrong_state')) summary.left_out.push({ id, error: messageOf(error) });
    return undefined;
  }

  /** Returns the box as it was when its disk was copied, or nothing if it is not in the backup. */
  async function addDisk(box: BoxRow, snapshot: string): Promise<BoxRow | undefined> {
    using _ = await images.hold([snapshot]);
    const copied = await boxes.copyDisk(box.id, snapshot).catch((error) => noteFailure(box, error));
    if (!copied) return undefined;
    const settings = settingsOf(copied);
    if (!(await addLayers(layersOf(settings)))) return noteFailure(box, new Error('A layer of its disk is missing.'));
    await archive.packLayer(snapshot, (tree) => add(`disks/${copied.instance_id}/${settings.disk ?? 0}`, tree));
    return copied;
  }

  function columnsFor(box: BoxRow, copied: BoxRow | undefined): Partial<BoxRow> {
    // The restored server deletes it, and so also ends its session and its commands.
    if (!copied) return { delete_at: 0 };
    const { snapshots, builtOn } = settingsOf(copied);
    return { instance_id: copied.instance_id, settings: JSON.stringify({ ...settingsOf(box), snapshots, builtOn }) };
  }

  await addLayers(await layers.list());
  for (const box of await listBoxes(copy)) {
    signal.throwIfAborted();
    const snapshot = newId('snapshot');
    const isThrowaway = box.expires_at !== null;
    const copied = isThrowaway ? undefined : await addDisk(box, snapshot).finally(() => images.collect([snapshot]));
    if (copied) summary.boxes++;
    const columns = { ...columnsFor(box, copied), task: null };
    await rewriteBox(copy, box.id, columns);
  }
  return summary;
}
