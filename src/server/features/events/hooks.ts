import { SandpenError } from '../../../api/errors.js';
import type { EventHook, OrgEvent } from '../../../api/events.js';
import { KiB, LIMITS } from '../../../api/limits.js';
import { createPacer } from '../../../protocol/pace.js';
import { eventsTopic } from '../../platform/audit.js';
import type { Caller } from '../../platform/calls.js';
import { timeOf } from '../../platform/core.js';
import type { EventHookRow } from '../../platform/database/event-tables.js';
import type { Platform } from '../../platform/index.js';
import { inBackground, pause } from '../../platform/util/async.js';
import { lockOrg } from '../../sandbox/boxes/quotas.js';
import { sentTopic, type Webhooks } from '../agents/webhooks/index.js';
import { latestOffset, passes, readBatch } from './stream.js';

const HOOKS_TOPIC = 'event-hooks';
const EVENTS_PER_POST = 100;
/** An event may hold long paths. A larger POST is slow to store and sign, and many receivers refuse one of 1 MB. */
const POST_BYTES = 256 * KiB;
const RETRY_MS = 1000;

/** The first of the events, up to the one that fills a POST. */
function firstPostOf(events: OrgEvent[]): OrgEvent[] {
  let bytes = 0;
  const last = events.findIndex((event) => {
    bytes += Buffer.byteLength(JSON.stringify(event));
    return bytes >= POST_BYTES;
  });
  return last < 0 ? events : events.slice(0, last + 1);
}

export function presentHook({ id, address, types, after_seq, created_at }: EventHookRow): EventHook {
  const url = Object.assign(new URL(JSON.parse(address).url), { username: '', password: '' }).href;
  return { id, url, types: JSON.parse(types), after: after_seq, created_at: timeOf(created_at) };
}

/** A hook has one POST with the sender at a time. So its events arrive in order, and one that is down queues nothing. */
export function createHooks(platform: Platform, webhooks: Webhooks) {
  const { db, clock, audit, notifier } = platform;
  const hooksOf = (org_id: string) => db.selectFrom('event_hooks').selectAll().where('org_id', '=', org_id);
  const following = new Map<string, AbortController>();
  const pace = createPacer();

  async function handOver(hook: EventHookRow, last: number): Promise<void> {
    const filter = { scopes: ['admin' as const], types: JSON.parse(hook.types) };
    const unsent = db.selectFrom('notifications').select('id').where('subject', '=', hook.id);
    for (let after = hook.after_seq; after < last && !(await unsent.executeTakeFirst()); ) {
      await pace();
      const batch = await readBatch(platform, hook.org_id, { after, last, limit: EVENTS_PER_POST });
      const wanted = batch.filter((event) => passes(event, filter));
      const events = firstPostOf(wanted);
      const reached = (events.length < wanted.length ? events : batch).at(-1)?.seq ?? last;
      const hasWon = await db.transaction().execute(async (trx) => {
        // Every server follows the hooks, and one wins this update.
        const moving = trx.updateTable('event_hooks').set({ after_seq: reached }).where('id', '=', hook.id);
        if (!(await moving.where('after_seq', '=', after).returning('id').executeTakeFirst())) return false;
        if (events.length > 0) await webhooks.enqueue(trx, hook, JSON.parse(hook.address), { type: 'events', events });
        return true;
      });
      if (!hasWon) return;
      after = reached;
    }
  }

  async function follow(org_id: string, signal: AbortSignal): Promise<void> {
    using changes = notifier.subscribe([eventsTopic(org_id), sentTopic(org_id)], signal);
    while (!signal.aborted) {
      try {
        const last = await latestOffset(platform, org_id);
        for (const hook of await hooksOf(org_id).execute()) await handOver(hook, last);
        await changes.wait();
      } catch (err) {
        if (!signal.aborted) platform.log.warn({ err, org: org_id }, "an org's events will be sent later");
        await pause(RETRY_MS, signal).catch(() => {});
      }
    }
  }

  /** Only the orgs that have hooks are followed, so no other's events cost a query. */
  async function followOrgs(): Promise<void> {
    const rows = await db.selectFrom('event_hooks').select('org_id').distinct().execute();
    const wanted = new Set(rows.map(({ org_id }) => org_id));
    for (const [org_id, ending] of following) {
      if (wanted.delete(org_id)) continue;
      ending.abort();
      following.delete(org_id);
    }
    for (const org_id of wanted) {
      const ending = new AbortController();
      following.set(org_id, ending);
      inBackground(platform, 'sending events', follow(org_id, AbortSignal.any([platform.signal, ending.signal])));
    }
  }

  return {
    list: (org_id: string) => hooksOf(org_id).orderBy('id', 'desc').execute(),

    async add(caller: Caller, id: string, { url, types }: { url: string; types: string[] }): Promise<EventHookRow> {
      const { org_id } = caller;
      const texts = { address: JSON.stringify(await webhooks.validate(caller, url)), types: JSON.stringify(types) };
      const after_seq = await latestOffset(platform, org_id);
      const hook = { id, org_id, ...texts, after_seq, created_at: clock.now() };
      return db.transaction().execute(async (trx) => {
        await lockOrg(trx, org_id);
        const all = await trx.selectFrom('event_hooks').selectAll().where('org_id', '=', org_id).execute();
        const earlier = all.find((each) => each.id === id);
        if (earlier) return earlier;
        if (all.length >= LIMITS.eventHooks) {
          const hint = 'Delete one: sandpen webhook list';
          throw new SandpenError('quota_exceeded', `An org can have ${LIMITS.eventHooks} webhooks.`, hint);
        }
        await trx.insertInto('event_hooks').values(hook).execute();
        await audit(trx, caller, 'webhook.create', id, { host: new URL(url).host, types });
        await notifier.notify(trx, HOOKS_TOPIC);
        return hook;
      });
    },

    remove: (caller: Caller, id: string): Promise<void> =>
      db.transaction().execute(async (trx) => {
        const hook = trx.deleteFrom('event_hooks').where('org_id', '=', caller.org_id).where('id', '=', id);
        if (!(await hook.returning('id').executeTakeFirst())) {
          const hint = 'See them: sandpen webhook list';
          throw new SandpenError('not_found', `There is no webhook ${JSON.stringify(id)}.`, hint);
        }
        await trx.deleteFrom('notifications').where('subject', '=', id).execute();
        await audit(trx, caller, 'webhook.delete', id);
        await notifier.notify(trx, HOOKS_TOPIC);
      }),

    run: () => notifier.loop('following events', [HOOKS_TOPIC], followOrgs),
  };
}
