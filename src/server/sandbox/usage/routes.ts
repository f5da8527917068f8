import type { z } from 'zod';
import type { usageRoutes } from '../../../api/usage.js';
import { guestReplies } from '../../../protocol/guest.js';
import type { HandlersOf } from '../../platform/calls.js';
import type { BoxRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import type { Boxes, FindTarget } from '../boxes/index.js';
import { boxTopic, readBox, settingsOf } from '../boxes/rows.js';

const isRunning = (box: BoxRow) => box.state === 'running' && box.deleted_at === null;

export function usageHandlers(
  platform: Platform,
  boxes: Boxes,
  findTarget: FindTarget,
): HandlersOf<typeof usageRoutes> {
  const { db, notifier } = platform;

  async function untilAsleep(id: string, signal: AbortSignal): Promise<undefined> {
    const read = () => readBox(db, id);
    await notifier.until([boxTopic(id)], read, (box) => !isRunning(box), { signal });
  }

  /** Asks without counting as activity or taking a hold. So the box may pause or go before it answers, which gives undefined. */
  async function askIfRunning<Schema extends z.ZodType>(
    box: BoxRow,
    op: 'usage' | 'port.list',
    schema: Schema,
    signal: AbortSignal,
  ): Promise<z.output<Schema> | undefined> {
    if (!isRunning(box)) return undefined;
    const settled = new AbortController();
    const either = AbortSignal.any([signal, settled.signal]);
    try {
      return await Promise.race([boxes.guestOf(box).ask(op, {}, schema, either), untilAsleep(box.id, either)]);
    } catch (error) {
      if (isRunning(await readBox(db, box.id))) throw error;
      return undefined;
    } finally {
      settled.abort();
    }
  }

  return {
    async 'GET /v1/{holder}/{id}/metrics'(call) {
      const box = await boxes.settled((await findTarget(call)).box_id);
      const { cpus, memory } = settingsOf(box);
      const { after } = call.query;
      const { samples = [] } = (await askIfRunning(box, 'usage', guestReplies.usage, call.signal)) ?? {};
      const items = samples
        .filter(({ time }) => !after || Date.parse(time) > Date.parse(after))
        .map((sample) => ({
          ...sample,
          cpu_count: cpus ?? sample.cpu_count,
          memory_total: memory ?? sample.memory_total,
        }));
      return { items, next_cursor: null };
    },

    async 'GET /v1/{holder}/{id}/ports'(call) {
      const box = await boxes.settled((await findTarget(call)).box_id);
      const { ports = [] } = (await askIfRunning(box, 'port.list', guestReplies.ports, call.signal)) ?? {};
      return { items: ports.map((port) => ({ port })), next_cursor: null };
    },
  };
}
