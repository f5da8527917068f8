import { z } from 'zod';
import { SandpenError } from '../../../../api/errors.js';
import { findBox } from '../../../sandbox/boxes/rows.js';
import type { E2bContext } from '../context.js';
import { DEFAULT_TIMEOUT, isUp, readSandbox, rowOf } from '../sandboxes.js';
import { Timeout } from './create.js';
import { Egress, internetFor, networkFor, recordOf } from './network.js';
import { type Call, type Operations, operation } from './operation.js';
import { handleOf } from './present.js';

const access = 'boxes:write';
/** False keeps, or uses, only the disk. */
const memory = z.boolean().nullish();

/** What changes a sandbox once it exists. */
export function lifecycleOperations(context: E2bContext): Operations {
  const { db, boxes, tokens, settings } = context;
  const find = async ({ caller, id }: Call) => readSandbox(db, await findBox(db, caller.org_id, id));

  return {
    'POST /sandboxes/{id}/connect': operation(
      { access, body: z.strictObject({ timeout: Timeout.default(DEFAULT_TIMEOUT), memory }) },
      async (call) => {
        const { caller, body } = call;
        const sandbox = await find(call);
        const { box_id } = await boxes.target(caller, sandbox.box.id);
        // The package would go on to put the name where only an id will do.
        if (call.id !== box_id)
          throw new SandpenError('invalid_request', `${call.id} is a box's name.`, `Connect to its id: ${box_id}`);
        if (body.memory === false && sandbox.box.state === 'paused') await boxes.apply('stop', caller, box_id);
        await boxes.apply('wake', caller, box_id);
        const deadline = { after: body.timeout, action: sandbox.onTimeout };
        if (sandbox.timeout !== null) await boxes.setDeadline(caller, box_id, deadline, { onlyLater: true });
        await tokens.record(db, { box_id, key_id: caller.key_id });
        return handleOf(context, sandbox, call);
      },
    ),

    'POST /sandboxes/{id}/timeout': operation({ access, body: z.strictObject({ timeout: Timeout }) }, async (call) => {
      const { box, onTimeout } = await find(call);
      // To E2B, only a sandbox that runs is there to be given a timeout.
      if (!isUp(box))
        throw new SandpenError('not_found', 'The sandbox is paused.', 'Resume it with Sandbox.connect().');
      await boxes.setDeadline(call.caller, box.id, { after: call.body.timeout, action: onTimeout });
    }),

    'POST /sandboxes/{id}/pause': operation({ access, body: z.strictObject({ memory }) }, async (call) => {
      const { box } = await find(call);
      if (!isUp(box)) throw new SandpenError('wrong_state', 'The sandbox is already paused.');
      await boxes.apply(call.body.memory === false ? 'stop' : 'pause', call.caller, box.id);
    }),

    'PUT /sandboxes/{id}/network': operation({ access, body: Egress }, async (call) => {
      const { caller, body, native } = call;
      const sandbox = await find(call);
      const network = networkFor(body, internetFor(settings, caller));
      const changed = await native('PUT /v1/boxes/{id}/network', { params: { id: sandbox.box.id }, body: network });
      const row = rowOf({ ...sandbox, egress: recordOf(body, changed.allow, changed.deny) });
      await db.updateTable('e2b_sandboxes').set(row).where('box_id', '=', row.box_id).execute();
    }),

    'DELETE /sandboxes/{id}': operation({ access }, ({ id, native }) =>
      native('DELETE /v1/boxes/{id}', { params: { id } }),
    ),
  };
}
