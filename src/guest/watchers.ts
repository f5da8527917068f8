import { SandpenError } from '../api/errors.js';
import { LIMITS } from '../api/limits.js';
import type { GuestOp, WatchSpec } from '../protocol/guest.js';
import type { Handlers } from './handler.js';
import type { Watcher } from './watcher.js';

/** Changes are gathered for this long, so that a busy folder costs few messages. */
const POLL_MS = 20;
/** A watcher that is not polled for this long has lost its client. */
const EXPIRY_MS = 600_000;

export function watchHandlers(): Handlers<Extract<GuestOp, 'file.watch' | `watcher.${string}`>> {
  const polled = new Map<string, { watcher: Watcher; expiry: NodeJS.Timeout; queue: Promise<unknown> }>();
  let count = 0;

  async function open(spec: WatchSpec): Promise<Watcher> {
    try {
      if (++count > LIMITS.watches)
        throw new SandpenError('process_limit', `The box already has ${LIMITS.watches} watches.`, 'Stop one first.');
      // Loaded on first use, because every idle box would pay for it.
      return await (await import('./watcher.js')).Watcher.open(spec);
    } catch (error) {
      count--;
      throw error;
    }
  }

  function close(watcher: Watcher): void {
    count--;
    watcher.close();
  }

  function find(id: string) {
    const found = polled.get(id);
    if (found) return found;
    throw new SandpenError('not_found', `The box has no watcher ${id}.`, 'Watch the folder again.');
  }

  async function forget(id: string): Promise<void> {
    const { watcher, expiry, queue } = find(id);
    polled.delete(id);
    clearTimeout(expiry);
    await queue;
    close(watcher);
  }

  return {
    async 'file.watch'(spec, channel) {
      const watcher = await open(spec);
      try {
        channel.send({});
        while (!channel.closed) {
          const events = await watcher.take();
          if (events.length > 0) channel.send({ events });
          await (events.length > 0 ? channel.drained() : Bun.sleep(POLL_MS));
        }
      } finally {
        close(watcher);
      }
    },

    async 'watcher.open'({ id, ...spec }) {
      const watcher = await open(spec);
      polled.set(id, { watcher, expiry: setTimeout(forget, EXPIRY_MS, id), queue: Promise.resolve() });
    },

    async 'watcher.take'({ id }) {
      const held = find(id);
      const taken = held.queue.then(() => held.watcher.take());
      held.queue = taken.catch(() => {});
      held.expiry.refresh();
      return { events: await taken };
    },

    'watcher.close': async ({ id }) => forget(id),
  };
}
