import { SandpenError } from '../../contract/errors.js';
import { LIMITS } from '../../contract/limits.js';
import type { egressRoutes } from '../../contract/network.js';
import { requireGrants, requireWithinServer } from '../auth/grants.js';
import type { Boxes } from '../boxes/index.js';
import type { FindTarget } from '../boxes/target.js';
import type { HandlersOf } from '../support/calls.js';
import type { Core } from '../support/core.js';
import { listAttempts } from './log.js';
import type { EgressProxy } from './proxy.js';

export function egressHandlers(
  core: Core,
  boxes: Boxes,
  proxy: EgressProxy,
  findTarget: FindTarget,
): HandlersOf<typeof egressRoutes> {
  return {
    async 'PUT /v1/boxes/{id}/network'({ caller, params, body }) {
      const { box_id } = await boxes.target(caller, params.id);
      requireWithinServer(core, body.allow);
      await requireGrants(core, caller, { allow: body.allow, secrets: [] });
      await boxes.amend(box_id, [caller, 'box.network', body], (settings) => {
        const allow = [...new Set([...(body.add ? settings.allow : []), ...body.allow])];
        if (allow.length <= LIMITS.hostRules) return { ...settings, allow };
        throw new SandpenError(
          'invalid_request',
          `A box can have ${LIMITS.hostRules} rules.`,
          'Use a wildcard: *.example.com',
        );
      });
      await proxy.recheck();
      return boxes.present(await boxes.settled(box_id));
    },

    'GET /v1/{holder}/{id}/egress': async (call) => listAttempts(core.db, (await findTarget(call)).box_id, call.query),
  };
}
