import type { RunState } from '../../../../api/skill-terms.js';
import type { Database } from '../../../platform/database/schema.js';
import type { ObjectRow, PipelineRow, RunRow } from '../../../platform/database/skill-tables.js';
import { newId } from '../../../platform/util/ids.js';
import { keyOf } from '../../../resources/storage/index.js';
import type { SkillContext } from '../context.js';
import type { Logs } from './logs.js';
import { draftRun, QUEUE_TOPIC, stepsOf, topicsOf } from './rows.js';

export interface Outcome {
  state: Exclude<RunState, 'queued' | 'running'>;
  error?: string;
  /** Follows the error. Text that the skill produced belongs here, since only a key that may read the logs is shown it. */
  quote?: string;
  exit_code?: number | null;
  output?: ObjectRow;
  logs?: Logs;
}

export const CANCELLED = { state: 'cancelled', error: 'The run was cancelled.' } as const;

/** Why a pipeline goes no further than this run, if it does not. */
function stopOf(pipeline: PipelineRow, run: RunRow): Pick<PipelineRow, 'state' | 'error'> | undefined {
  const step = `Step ${run.step + 1} (${run.skill})`;
  if (run.state !== 'completed') return { state: run.state, error: `${step}: ${run.error}` };
  if (run.step + 1 === stepsOf(pipeline).length) return { state: 'completed', error: null };
  if (pipeline.cancelled) return { state: 'cancelled', error: 'The pipeline was cancelled.' };
  if (run.output_size !== 0 || pipeline.allow_empty) return undefined;
  return { state: 'failed', error: `${step} gave an empty output. To pass that on, add --allow-empty.` };
}

async function advance(trx: Database, id: string, run: RunRow, now: number): Promise<void> {
  const row = trx.updateTable('pipelines').where('id', '=', id);
  // This write locks the row against a racing cancel: either it shows here, or it sees the step that is queued here.
  const pipeline = await row.set({ state: 'running' }).returningAll().executeTakeFirstOrThrow();
  const stop = stopOf(pipeline, run);
  const next = stepsOf(pipeline)[run.step + 1];
  if (stop || !next) {
    await row.set({ ...stop, ended_at: now }).execute();
    return;
  }
  const { org_id, caller, output_key, output_sha256 } = run;
  const input = { input_key: output_key ?? '', input_sha256: output_sha256 ?? '' };
  const place = { id: newId('run'), org_id, caller, pipeline_id: id, step: run.step + 1, ...input, created_at: now };
  await trx.insertInto('runs').values(draftRun(place, next)).execute();
}

/** Stores the end, the output, the logs and the pipeline's next step in one transaction, fenced by `run`'s state and lease. */
export async function storeOutcome(
  { db, clock, storage, execs, notifier }: SkillContext,
  run: RunRow,
  outcome: Outcome,
): Promise<void> {
  const { state, error, quote, exit_code, output, logs } = outcome;
  const produced = output && { output_key: keyOf(output), output_sha256: output.sha256, output_size: output.size };
  await db.transaction().execute(async (trx) => {
    const ended = await trx
      .updateTable('runs')
      .set({
        state,
        error: error?.replaceAll('\0', ''),
        error_quote: quote?.replaceAll('\0', ''),
        exit_code,
        ...produced,
        ended_at: clock.now(),
      })
      .where('id', '=', run.id)
      .where('state', '=', run.state)
      .where('lease_owner', run.lease_owner === null ? 'is' : '=', run.lease_owner)
      .returningAll()
      .executeTakeFirst();
    if (!ended) return;
    await notifier.notify(trx, QUEUE_TOPIC, ...topicsOf(ended));
    if (output) await storage.record(trx, JSON.parse(run.caller), output);
    if (logs?.total) {
      await trx
        .insertInto('run_logs')
        .values({ run_id: run.id, ...logs })
        .execute();
      await execs.countOutput(trx, { org_id: run.org_id, run_id: run.id, bytes: logs.tail.length });
    }
    if (ended.pipeline_id) await advance(trx, ended.pipeline_id, ended, clock.now());
  });
}
