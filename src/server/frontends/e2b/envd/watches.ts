import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { z } from 'zod';
import { Path, text } from '../../../../api/fields.js';
import type { FileEvent } from '../../../../api/files.js';
import { guestReplies, type WatchSpec } from '../../../../protocol/guest.js';
import { fileEvents } from '../../../sandbox/files/watch.js';
import type { E2bContext } from '../context.js';
import { check } from '../exchange.js';
import { entryInfoOf } from './entries.js';
import { At } from './filesystem.js';
import type { EnvdCall } from './request.js';
import { type Methods, streaming, unary } from './rpc.js';

const Watch = At.extend({
  recursive: z.boolean().default(false),
  includeEntry: z.boolean().default(false),
  /** Accepted and ignored: Sandpen never refuses to watch a network mount. */
  allowNetworkMounts: z.boolean().optional(),
});

/** A watcher's id is the guest's name for it and then its folder, so that the server need remember nothing. */
const Watcher = z.strictObject({ watcherId: text(5000) }).transform(({ watcherId }) => {
  const [, id = '', path = ''] = /^([^/]*)(.*)$/s.exec(watcherId) ?? [];
  return { id, path };
});

function specOf({ resolve }: EnvdCall, { path, recursive, includeEntry }: z.output<typeof Watch>): WatchSpec {
  return { path: check(Path, resolve(path)), recursive, entries: includeEntry };
}

async function eventOf(call: EnvdCall, folder: string, { type, path, entry }: FileEvent): Promise<object> {
  return {
    name: path,
    type: `EVENT_TYPE_${type.toUpperCase()}`,
    entry: entry && (await entryInfoOf(call, posix.join(folder, path), entry)),
  };
}

export function watchMethods({ boxes }: E2bContext): Methods {
  return {
    'POST /filesystem.Filesystem/WatchDir': streaming(Watch, { keepalive: {} }, async function* (call, request) {
      const spec = specOf(call, request);
      const { signal } = call.exchange;
      boxes.holdUntil(call.box.id, signal);
      const events = await fileEvents(await call.guest.open('file.watch', spec, signal));
      yield { start: {} };
      for await (const event of events) yield { filesystem: await eventOf(call, spec.path, event) };
    }),

    // The rest is for clients that poll.
    'POST /filesystem.Filesystem/CreateWatcher': unary(Watch, async (call, request) => {
      const watcher = { ...specOf(call, request), id: randomUUID() };
      await call.guest.ask('watcher.open', watcher, guestReplies.done, call.exchange.signal);
      return { watcherId: `${watcher.id}${watcher.path}` };
    }),

    'POST /filesystem.Filesystem/GetWatcherEvents': unary(Watcher, async (call, { id, path }) => {
      const { guest, exchange } = call;
      const { events } = await guest.ask('watcher.take', { id }, guestReplies.fileEvents, exchange.signal);
      return { events: await Promise.all(events.map((event) => eventOf(call, path, event))) };
    }),

    'POST /filesystem.Filesystem/RemoveWatcher': unary(Watcher, ({ guest, exchange }, { id }) =>
      guest.ask('watcher.close', { id }, guestReplies.done, exchange.signal),
    ),
  };
}
