import type { Database } from '../../platform/database/schema.js';
import type { liveBoxes } from './rows.js';

type BoxQuery = ReturnType<typeof liveBoxes>;

/** A box's labels are among its settings. These rows are there to be searched. */
export async function indexLabels(trx: Database, box_id: string, labels: Record<string, string> = {}): Promise<void> {
  const rows = Object.entries(labels).map(([name, value]) => ({ box_id, name, value }));
  if (rows.length > 0) await trx.insertInto('box_labels').values(rows).execute();
}

/** Narrows a query to the boxes that have all of these labels. */
export function withLabels(boxes: BoxQuery, labels: Record<string, string> = {}): BoxQuery {
  return Object.entries(labels).reduce(
    (query, [name, value]) =>
      query.where(({ exists, selectFrom }) =>
        exists(
          selectFrom('box_labels')
            .select('box_id')
            .whereRef('box_id', '=', 'boxes.id')
            .where('box_labels.name', '=', name)
            .where('value', '=', value),
        ),
      ),
    boxes,
  );
}
