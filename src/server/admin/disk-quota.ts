import type { RouteKey } from '../../api/routes.js';
import type { Call, Handlers } from '../platform/calls.js';
import type { Database } from '../platform/database/schema.js';
import type { Driver } from '../runtime/driver.js';
import { readOrg, requireDiskQuota, storedBytes } from '../sandbox/boxes/quotas.js';

/** The routes that add to what an org stores. A box's disk is counted as the box is made. */
const STORING_ROUTES = [
  'POST /v1/storage',
  'POST /v1/skills/uploads',
  'POST /v1/skills',
  'POST /v1/images/pull',
  'POST /v1/images/pull/stream',
  'PUT /v1/images/archive',
  'POST /v1/boxes/{id}/promote',
] as const satisfies RouteKey[];

type StoringCall = Call<(typeof STORING_ROUTES)[number]>;

/** Refuses those routes to an org that is at its cap, or that the stated length of an upload would take past it. */
export function withDiskQuota(db: Database, driver: Driver, handlers: Handlers<RouteKey>): Handlers<RouteKey> {
  const guarded = STORING_ROUTES.map((key) => [
    key,
    async (call: StoringCall) => {
      const org = await readOrg(db, call.caller.org_id);
      const stated = Number(call.headers['content-length'] ?? 1);
      await requireDiskQuota(db, org, await storedBytes(db, driver, org), stated);
      return (handlers[key] as (call: StoringCall) => Promise<unknown>)(call);
    },
  ]);
  return { ...handlers, ...Object.fromEntries(guarded) };
}
