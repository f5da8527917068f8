import { SandpenError } from '../../../api/errors.js';
import type { Cancellations } from '../../../mcp/index.js';
import type { Platform } from '../../platform/index.js';
import { createWatchlist } from '../../platform/net/watchlist.js';
import { sha256 } from '../../platform/util/ids.js';

const REMEMBERED_MS = 60_000;

const callTopic = (id: string) => `mcp-call:${id}`;

/** A cancellation may reach another server than its call did, or overtake it, so it goes through the database. */
export function createCancellations(platform: Platform): Cancellations {
  const { db, clock, notifier } = platform;
  const remembered = () => clock.now() - REMEMBERED_MS;
  const calls = createWatchlist(platform, {
    name: 'cancelling MCP calls',
    topics: (id) => [callTopic(id)],
    async check(id) {
      const recent = db.selectFrom('cancelled_calls').select('id').where('created_at', '>=', remembered());
      const isCancelled = await recent.where('id', '=', id).executeTakeFirst();
      return isCancelled && new SandpenError('wrong_state', 'The call was cancelled.');
    },
  });

  return {
    watch: (call, end) => calls.watch(sha256(call), { end }),
    async cancel(call) {
      const id = sha256(call);
      await db.deleteFrom('cancelled_calls').where('created_at', '<', remembered()).execute();
      await db
        .insertInto('cancelled_calls')
        .values({ id, created_at: clock.now() })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      await notifier.notify(db, callTopic(id));
    },
  };
}
