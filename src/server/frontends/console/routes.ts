import type { consoleRoutes, Summary } from '../../../api/console.js';
import { CONSOLE_SIGN_IN_PATH } from '../../../api/console-paths.js';
import { covers } from '../../../api/scopes.js';
import type { Caller, HandlersOf } from '../../platform/calls.js';
import { type Core, timeOf } from '../../platform/core.js';
import { findOrg } from '../../resources/auth/orgs.js';
import type { Driver } from '../../runtime/driver.js';
import { countBoxes } from '../../sandbox/boxes/rows.js';
import type { SignIns } from './sign-ins.js';

export function consoleHandlers(
  { db, settings }: Core,
  signIns: SignIns,
  driver: Driver,
): HandlersOf<typeof consoleRoutes> {
  async function countByState(table: 'sessions' | 'runs', { org_id }: Caller) {
    const counts = await db
      .selectFrom(table)
      .select((row) => ['state', row.fn.countAll<number>().as('count')])
      .where('org_id', '=', org_id)
      .groupBy('state')
      .execute();
    return Object.fromEntries(counts.map(({ state, count }) => [state, Number(count)]));
  }

  async function describeHost(): Promise<Summary['host']> {
    const total = await driver.host.total?.();
    if (!total) return null;
    const free = await driver.host.free();
    const spaceOf = (kind: 'disk' | 'memory') => ({
      free: free[kind],
      total: total[kind],
      reserve: settings[`${kind}-reserve`],
    });
    return { memory: spaceOf('memory'), disk: spaceOf('disk') };
  }

  return {
    async 'POST /v1/console/links'({ caller, origin, identify }) {
      const identity = await identify('sign_in');
      const expires_at = timeOf(await signIns.invite(caller, identity));
      // A fragment reaches no proxy's log, and a chat program that fetches the link does not spend it.
      return { link: `${origin}${CONSOLE_SIGN_IN_PATH}#${identity.secret}`, expires_at };
    },

    async 'GET /v1/summary'({ caller }) {
      const reads = (area: 'boxes' | 'sessions' | 'skills') => covers(caller.scopes, `${area}:read`);
      return {
        boxes: reads('boxes') ? await countBoxes(db, caller.org_id) : null,
        sessions: reads('sessions') ? await countByState('sessions', caller) : null,
        runs: reads('skills') ? await countByState('runs', caller) : null,
        max_boxes: (await findOrg(db, caller)).max_boxes,
        host: reads('boxes') ? await describeHost() : null,
      };
    },
  };
}
