import type { Cancellations } from '../../../mcp/index.js';
import type { Core } from '../../platform/core.js';
import { inBatches } from '../../platform/database/batches.js';
import { repeat } from '../../platform/util/async.js';
import { sha256 } from '../../platform/util/ids.js';

const POLL_MS = 250;
const REMEMBERED_MS = 60_000;

/** A cancellation may reach another server than its call did, or overtake it, so it goes through the database. */
export function createCancellations(core: Core): Cancellations {
  const { db, clock } = core;
  const watched = new Map<() => void, string>();

  async function deliver(): Promise<void> {
    for (const batch of inBatches([...watched])) {
      const ids = batch.map(([, id]) => id);
      const rows = await db.selectFrom('cancelled_calls').select('id').where('id', 'in', ids).execute();
      const cancelled = new Set(rows.map(({ id }) => id));
      for (const [end, id] of batch) if (cancelled.has(id) && watched.delete(end)) end();
    }
  }

  repeat(core, 'cancelling MCP calls', POLL_MS, deliver);
  repeat(core, 'forgetting cancelled MCP calls', REMEMBERED_MS, () =>
    db
      .deleteFrom('cancelled_calls')
      .where('created_at', '<', clock.now() - REMEMBERED_MS)
      .execute(),
  );

  return {
    watch(call, end) {
      watched.set(end, sha256(call));
      return () => void watched.delete(end);
    },
    async cancel(call) {
      await db
        .insertInto('cancelled_calls')
        .values({ id: sha256(call), created_at: clock.now() })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    },
  };
}
