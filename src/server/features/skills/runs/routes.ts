import { ignore } from '../../../../api/errors.js';
import type { runRoutes } from '../../../../api/runs.js';
import type { Caller, HandlersOf } from '../../../platform/calls.js';
import { msOf } from '../../../platform/core.js';
import { fetchPage } from '../../../platform/database/paging.js';
import type { RunRow } from '../../../platform/database/skill-tables.js';
import { requireGrants } from '../../../resources/auth/grants.js';
import type { Asker } from '../../../sandbox/execs/box-client.js';
import { withDeadline } from '../../../sandbox/execs/deadline.js';
import type { SkillContext } from '../context.js';
import { readLogs, untilLogged } from './logs.js';
import { cancelRun } from './queue.js';
import { findPipeline, findRun, presentPipeline, presentRun, QUEUE_TOPIC, runsOf, runTopic } from './rows.js';
import { requireOwnOrg, submit } from './submit.js';

/** A wait lasts until the run's lease is released, so that its caller finds the box gone too. */
function isSettled(run: RunRow): boolean {
  return run.ended_at !== null && run.lease_until === null;
}

export function runHandlers(context: SkillContext): HandlersOf<typeof runRoutes> {
  const { db, audit, notifier } = context;
  /** Call it after the reply has been read, so that a new run is reported as queued. */
  const wakeQueue = () => notifier.notify(db, QUEUE_TOPIC);

  /** A skill may print a plain secret, or what a secret let it fetch. */
  function requireLogs(caller: Caller, run: RunRow): Promise<void> {
    return requireGrants(context, caller, { allow: [], secrets: JSON.parse(run.secrets) });
  }

  async function seenBy(caller: Caller, run: RunRow): Promise<RunRow> {
    if (!run.error_quote) return run;
    return (await requireLogs(caller, run).then(() => run, ignore('forbidden'))) ?? { ...run, error_quote: null };
  }

  async function getRun({ caller, signal }: Asker, id: string, seconds = 0) {
    const read = () => findRun(db, caller.org_id, id);
    const run = await notifier.until([runTopic(id)], read, isSettled, { signal, ms: msOf(seconds) });
    return presentRun(await seenBy(caller, run));
  }

  async function getPipeline({ caller, signal }: Asker, id: string, seconds = 0) {
    const read = () => findPipeline(db, caller.org_id, id);
    const isDone = ({ pipeline, runs }: Awaited<ReturnType<typeof read>>) =>
      pipeline.ended_at !== null && runs.every(isSettled);
    const { pipeline, runs } = await notifier.until([runTopic(id)], read, isDone, { signal, ms: msOf(seconds) });
    return presentPipeline({ pipeline, runs: await Promise.all(runs.map((run) => seenBy(caller, run))) });
  }

  return {
    async 'POST /v1/runs'(call) {
      const { input_key, workspace_id, ...step } = call.body;
      const { id } = await call.identify('run');
      await submit(context, call.caller, { id, kind: 'run' }, { input_key, workspace_id, steps: [step] });
      return getRun(call, id).finally(wakeQueue);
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
      const logged = (bounded: AbortSignal) => untilLogged(context, run, query.offset, bounded);
      const bound = { ms: msOf(query.wait), message: 'Nothing was logged.', signal };
      if (query.wait > 0) await withDeadline(bound, logged).catch(ignore('timed_out'));
      return readLogs(context, run, query.offset, signal);
    },

    async 'POST /v1/runs/{id}/cancel'(call) {
      const run = await findRun(db, call.caller.org_id, call.params.id);
      if (run.ended_at === null) {
        await audit(db, call.caller, 'run.cancel', run.id);
        await cancelRun(context, run);
      }
      return getRun(call, run.id, Infinity);
    },

    async 'POST /v1/pipelines'(call) {
      const { id } = await call.identify('pipeline');
      await submit(context, call.caller, { id, kind: 'pipeline' }, call.body);
      return getPipeline(call, id).finally(wakeQueue);
    },

    'GET /v1/pipelines/{id}': (call) => getPipeline(call, call.params.id, call.query.wait),

    async 'POST /v1/pipelines/{id}/cancel'(call) {
      const { org_id } = call.caller;
      const { id, ended_at } = (await findPipeline(db, org_id, call.params.id)).pipeline;
      if (ended_at === null) {
        await audit(db, call.caller, 'pipeline.cancel', id);
        await db.updateTable('pipelines').set({ cancelled: 1 }).where('id', '=', id).execute();
        const current = (await findPipeline(db, org_id, id)).runs.at(-1);
        if (current) await cancelRun(context, current);
      }
      return getPipeline(call, id, Infinity);
    },
  };
}
