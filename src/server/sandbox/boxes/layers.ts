import type { BoxRow, Database } from '../../platform/database/schema.js';
import { layersOf, templateOf } from '../../resources/environments/index.js';
import { settingsOf } from './rows.js';
import { layersFor, taskOf } from './tasks.js';

/** Up to this many, as when one box is deleted, the database picks out the boxes that mention them. */
const FEW_LAYERS = 64;

/** Those that its disk stands on, and those that its task may make. */
export function layersOfBox(box: BoxRow): string[] {
  const task = taskOf(box);
  return [...layersOf(settingsOf(box)), ...(task ? layersFor(task.layer) : [])];
}

/** Those of the layers that no box or environment names. */
export async function unusedLayers(db: Database, ids: string[]): Promise<string[]> {
  const unused = new Set(ids);

  async function dropEnvironments(): Promise<void> {
    if (unused.size === 0) return;
    for (const row of await db.selectFrom('environments').selectAll().execute())
      for (const id of layersOf(templateOf(row))) unused.delete(id);
  }

  // Most boxes come from an image or an environment, and then no box need be read.
  await dropEnvironments();
  if (unused.size === 0) return [];
  // Two queries, because each has an index that leaves out the boxes that are long gone.
  const boxes = db.selectFrom('boxes').selectAll();
  const going = boxes.where('lease_until', 'is not', null).where('instance_id', 'is not', null);
  const live = boxes
    .where('deleted_at', 'is', null)
    .$if(unused.size <= FEW_LAYERS, (query) =>
      query.where((box) =>
        box.or([box('task', 'is not', null), ...[...unused].map((id) => box('settings', 'like', `%${id}%`))]),
      ),
    );
  for (const query of [live, going])
    for (const box of await query.execute()) for (const id of layersOfBox(box)) unused.delete(id);
  // A promotion may have passed a layer from a box to an environment meanwhile.
  await dropEnvironments();
  return [...unused];
}
