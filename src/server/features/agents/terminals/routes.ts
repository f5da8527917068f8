import { LIMITS } from '../../../../api/limits.js';
import type { terminalRoutes } from '../../../../api/terminals.js';
import type { Call, HandlersOf } from '../../../platform/calls.js';
import { msOf } from '../../../platform/core.js';
import { fetchPage } from '../../../platform/database/paging.js';
import type { IdKind } from '../../../platform/util/ids.js';
import { presentExec } from '../../../sandbox/execs/rows.js';
import type { Terminals } from './index.js';
import { type InputRequest, queueTask, send } from './input.js';
import { readinessOf } from './readiness.js';
import { findTerminal, liveTerminals, presentTerminal, type Row, watchTerminal } from './rows.js';
import { screenOf } from './screens.js';

type Named = Omit<Call<'DELETE /v1/terminals/{id}'>, 'query' | 'body'>;

export function terminalHandlers(terminals: Terminals): HandlersOf<typeof terminalRoutes> {
  const { context } = terminals;
  const { db, clock, webhooks } = context;
  const find = ({ caller, params }: Named) => findTerminal(db, caller.org_id, params.id);
  const present = (row: Row) => presentTerminal(row, clock.now());

  async function prepareInput({ caller, params, identify, signal }: Named, kind: IdKind): Promise<[Row, InputRequest]> {
    return [await terminals.use(caller, params.id), { actor: caller, id: (await identify(kind)).id, signal }];
  }

  return {
    'POST /v1/terminals': async ({ caller, body, identify, signal }) =>
      present(await terminals.create(caller, (await identify('terminal')).id, body, signal)),

    'GET /v1/terminals': ({ caller, query }) =>
      fetchPage(liveTerminals(db).where('org_id', '=', caller.org_id), query, present),

    async 'GET /v1/terminals/{id}'(call) {
      const bounds = { ms: msOf(call.query.wait), signal: call.signal };
      return present(
        await watchTerminal(context, await find(call), bounds, (row) => present(row).status !== 'running'),
      );
    },

    'GET /v1/terminals/{id}/screen': async (call) =>
      screenOf(context, await find(call), call.query.scrollback ? LIMITS.scrollbackLines : undefined),

    'POST /v1/terminals/{id}/send': async (call) =>
      present(await send(context, ...(await prepareInput(call, 'task')), call.body)),

    'POST /v1/terminals/{id}/forward': async (call) =>
      present(await queueTask(context, ...(await prepareInput(call, 'task')), call.body.task, true)),

    'POST /v1/terminals/{id}/attach': async (call) =>
      presentExec(await terminals.attach(...(await prepareInput(call, 'exec')), call.body)),

    'DELETE /v1/terminals/{id}': async (call) => terminals.kill(call.caller, await find(call), call.signal),

    'GET /v1/terminal-types': async ({ caller, query, signal }) => ({
      items: await readinessOf(context, { caller, signal }, query.workspace),
      next_cursor: null,
    }),

    'GET /v1/webhook-secret': async ({ caller }) => ({ secret: await webhooks.secrets.of(caller.org_id) }),
    'POST /v1/webhook-secret': async ({ caller }) => ({ secret: await webhooks.secrets.rotate(caller) }),
  };
}
