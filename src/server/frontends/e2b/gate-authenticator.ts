import { ERRORS, SandpenError } from '../../../api/errors.js';
import { theServer } from '../../platform/calls.js';
import { readBox } from '../../sandbox/boxes/rows.js';
import type { GateAuthenticator } from '../../sandbox/gate/index.js';
import type { E2bContext } from './context.js';
import { NOT_FOUND, notRunning } from './errors.js';
import { readSandbox, requireRunning } from './sandboxes.js';

const HEADER = 'e2b-traffic-access-token';
const PORT_CLOSED = 'The sandbox is running but port is not open';

/** Lets the gate take a sandbox's traffic token, and keeps a request from waking a sandbox that has no `autoResume`. */
export function createGateAuthenticator(context: E2bContext): GateAuthenticator {
  const { db, tokens } = context;
  return {
    header: HEADER,
    async admit({ box, port, token, isPublic }) {
      const sandbox = await readSandbox(db, box);
      const holder = await tokens.callerOf('traffic', box.id, token);
      if (!holder && sandbox.timeout === null) return undefined;
      if (!holder && !isPublic) {
        const problem = token ? 'The traffic token is not for this sandbox.' : 'This port is not public.';
        const hint = `Send its trafficAccessToken as ${HEADER}, or get a link: sandpen box url ${box.id} ${port}`;
        throw new SandpenError('forbidden', problem, hint);
      }
      const actor = holder ?? theServer(box);
      return {
        key_id: actor.key_id,
        host: sandbox.maskRequestHost?.replaceAll(/\$\{PORT\}/g, `${port}`),
        tls: sandbox.httpsPorts?.includes(port),
        awake: () => requireRunning(context, actor, box),
      };
    },

    async reword({ box_id, port }, error) {
      const isOurs = await db
        .selectFrom('e2b_sandboxes')
        .select('box_id')
        .where('box_id', '=', box_id)
        .executeTakeFirst();
      if (!isOurs) return undefined;
      const box = await readBox(db, box_id);
      const about = { sandboxId: box_id, port };
      if (box.deleted_at !== null || error.code === 'unreachable')
        return { code: 502, message: NOT_FOUND, hint: notRunning(box).hint, ...about };
      const message = error.code === 'port_closed' ? PORT_CLOSED : error.message;
      return { code: ERRORS[error.code].status, message, hint: error.hint, ...about };
    },
  };
}
