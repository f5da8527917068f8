import { sql } from 'kysely';
import { RECONNECT_MS } from '../../../api/limits.js';
import type { Core } from '../../platform/core.js';
import { inBatches } from '../../platform/database/batches.js';
import { createSemaphore } from '../../platform/util/async.js';
import { RefCounter } from '../../platform/util/ref-counter.js';

/** How long a throwaway box waits for a client that was seen to leave. */
const AFTER_LEAVING_MS = 10_000;
/** A deadline that is off by less than this is not worth a write. */
const SLACK_MS = 5000;

interface Tethers {
  add(id: string): Promise<Disposable>;
  renew(): Promise<void>;
}

/**
 * A tethered box's row always grants its client the whole time for which it tries to reconnect. So the box outlasts
 * this server's death, whoever remains. Only a server that sees the client leave brings the deadline forward.
 */
export function createTethers({ db, clock, signal }: Core): Tethers {
  const [held, left, inTurn] = [new RefCounter(), new Set<string>(), createSemaphore(1)];

  async function expireIn(ms: number, boxes: string[]): Promise<void> {
    const expires_at = clock.now() + ms;
    const isOff = sql<boolean>`abs(expires_at - ${expires_at}) > ${SLACK_MS}`;
    for (const ids of inBatches(boxes))
      await db.updateTable('boxes').set({ expires_at }).where('id', 'in', ids).where(isOff).execute();
  }

  return {
    async add(id) {
      await expireIn(RECONNECT_MS, [id]);
      const hold = held.add(id);
      return {
        [Symbol.dispose]() {
          hold[Symbol.dispose]();
          if (!signal.aborted) left.add(id);
        },
      };
    },
    renew: () =>
      inTurn(async () => {
        const stillHeld = new Set(held.ids);
        const gone = [...left].filter((id) => !stillHeld.has(id));
        left.clear();
        await expireIn(AFTER_LEAVING_MS, gone);
        await expireIn(RECONNECT_MS, [...stillHeld]);
      }),
  };
}
