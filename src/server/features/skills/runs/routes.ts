import { ignore } from '../../../../api/errors.js';
import type { runRoutes } from '../../../../api/runs.js';
import type { Caller, HandlersOf } from '../../../platform/calls.js';
import { msOf } from '../../../platform/core.js';
import { fetchPage } from '../../../platform/database/paging.js';
import type { RunRow } from '../../../platform/database/skill-tables.js';
import { requireGrants } from '../../../resources/auth/grants.js';
import type { SkillContext } from '../context.js';
import { readLogs } from './logs.js';
import type { RunQueue } from './queue.js';
import { findPipeline, findRun, presentPipeline, presentRun, runsOf } from './rows.js';
import { requireOwnOrg, submit } from './submit.js';

interface Asking {
  caller: Caller;
  signal: AbortSignal;
}

/** Whoever waited for a run finds its box gone too. */
function isSettled(run: RunRow): boolean {
  return run.ended_at !== null && run.lease_until === null;
}

export function runHandlers(context: SkillContext, queue: RunQueue): HandlersOf<typeof runRoutes> {
  const { db, audit } = context;

  /** A skill may print a plain secret, or what a secret let it fetch. */
  function requireLogs(caller: Caller, run: RunRow): Promise<void> {
    return requireGrants(context, caller, { allow: [], secrets: JSON.parse(run.secrets) });
  }

  async function seenBy(caller: Caller, run: RunRow): Promise<RunRow> {
    if (!run.error_quote) return run;
    return (await requireLogs(caller, run).then(() => run, ignore('forbidden'))) ?? { ...run, error_quote: null };
  }

  async function getRun({ caller, signal }: Asking, id: string, seconds = 0) {
    const look = () => findRun(db, caller.org_id, id);
    return presentRun(await seenBy(caller, await queue.until(id, look, isSettled, msOf(seconds), signal)));
  }

  async function getPipeline({ caller, signal }: Asking, id: string, seconds = 0) {
    const look = () => findPipeline(db, caller.org_id, id);
    const isDone = ({ pipeline, runs }: Awaited<ReturnType<typeof look>>) =>
      pipeline.ended_at !== null && runs.every(isSettled);
    const { pipeline, runs } = await queue.until(id, look, isDone, msOf(seconds), signal);
    return presentPipeline({ pipeline, runs: await Promise.all(runs.map((run) => seenBy(caller, run))) });
  }

  return {
    async 'POST /v1/runs'(call) {
      const { input_key, workspace_id, ...step } = call.body;
      const { id } = await call.identify('run');
      await submit(context, call.caller, { id, kind: 'run' }, { input_key, workspace_id, steps: [step] });
      const run = await getRun(call, id);
      queue.nudge();
      return run;
    },

    async 'GET /v1/runs'({ caller, query }) {
      requireOwnOrg(caller, query.workspace_id);
      const { state, skill } = query;
      const page = await fetchPage(
        runsOf(db, caller.org_id).where((row) => row.and({ org_id: caller.org_id, state, skill })),
        query,
        (run) => seenBy(caller, run).then(presentRun),
      );
      return { ...page, items: await Promise.all(page.items) };
    },

    'GET /v1/runs/{id}': (call) => getRun(call, call.params.id, call.query.wait),

    async 'GET /v1/runs/{id}/logs'({ caller, params, query, signal }) {
      const run = await findRun(db, caller.org_id, params.id);
      await requireLogs(caller, run);
      return readLogs(context, run, query.offset, signal);
    },

    async 'POST /v1/runs/{id}/cancel'(call) {
      const run = await findRun(db, call.caller.org_id, call.params.id);
      if (run.ended_at === null) {
        await audit(db, call.caller, 'run.cancel', run.id);
        await queue.cancel(run);
      }
      return getRun(call, run.id, Infinity);
    },

    async 'POST /v1/pipelines'(call) {
      const { id } = await call.identify('pipeline');
      await submit(context, call.caller, { id, kind: 'pipeline' }, call.body);
      const pipeline = await getPipeline(call, id);
      queue.nudge();
      return pipeline;
    },

    'GET /v1/pipelines/{id}': (call) => getPipeline(call, call.params.id, call.query.wait),

    async 'POST /v1/pipelines/{id}/cancel'(call) {
      const { org_id } = call.caller;
      const { id, ended_at } = (await findPipeline(db, org_id, call.params.id)).pipeline;
      if (ended_at === null) {
        await audit(db, call.caller, 'pipeline.cancel', id);
        await db.updateTable('pipelines').set({ cancelled: 1 }).where('id', '=', id).execute();
        const current = (await findPipeline(db, org_id, id)).runs.at(-1);
        if (current) await queue.cancel(current);
      }
      return getPipeline(call, id, Infinity);
    },
  };
}
