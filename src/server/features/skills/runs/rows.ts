import { SandpenError } from '../../../../api/errors.js';
import type { Pipeline, Run } from '../../../../api/runs.js';
import type { ParameterValue } from '../../../../api/skills.js';
import { timeOf } from '../../../platform/core.js';
import type { Database } from '../../../platform/database/schema.js';
import type { PipelineRow, RunRow } from '../../../platform/database/skill-tables.js';
import { newId } from '../../../platform/util/ids.js';

/** Notified when a run is queued or ends, since either may let another start. */
export const QUEUE_TOPIC = 'run-queue';

/** By the id of a run or of a pipeline. Notified when a run's command starts, at a cancel, at its end, and once its box has gone. */
export const runTopic = (id: string): string => `run:${id}`;

export function topicsOf({ id, pipeline_id }: RunRow): string[] {
  return pipeline_id ? [runTopic(id), runTopic(pipeline_id)] : [runTopic(id)];
}

/** A step that has been checked, with its revision pinned. */
export interface PlannedStep {
  skill: string;
  revision: string;
  params: Record<string, ParameterValue>;
  secrets: string[];
  timeout_ms: number;
}

type Place = Pick<
  RunRow,
  'id' | 'org_id' | 'caller' | 'pipeline_id' | 'step' | 'input_key' | 'input_sha256' | 'created_at'
>;

export function draftRun(place: Place, step: PlannedStep): RunRow {
  return {
    ...place,
    ...step,
    params: JSON.stringify(step.params),
    secrets: JSON.stringify(step.secrets),
    box_id: newId('box'),
    exec_id: newId('exec'),
    output_key: null,
    output_sha256: null,
    output_size: null,
    state: 'queued',
    error: null,
    error_quote: null,
    exit_code: null,
    cancelled: 0,
    lease_owner: null,
    lease_until: null,
    started_at: null,
    ended_at: null,
  };
}

export function runsOf(db: Database, org_id: string) {
  return db.selectFrom('runs').selectAll().where('org_id', '=', org_id);
}

export async function findRun(db: Database, org_id: string, id: string): Promise<RunRow> {
  const run = await runsOf(db, org_id).where('id', '=', id).executeTakeFirst();
  if (run) return run;
  throw new SandpenError('not_found', `There is no run ${JSON.stringify(id)}.`, 'See the runs: sandpen sandbox list');
}

export async function findPipeline(db: Database, org_id: string, id: string) {
  const ours = db.selectFrom('pipelines').selectAll().where('org_id', '=', org_id);
  const pipeline = await ours.where('id', '=', id).executeTakeFirst();
  if (pipeline)
    return { pipeline, runs: await runsOf(db, org_id).where('pipeline_id', '=', id).orderBy('step').execute() };
  throw new SandpenError(
    'not_found',
    `There is no pipeline ${JSON.stringify(id)}.`,
    'See the runs: sandpen sandbox list',
  );
}

export function stepsOf(pipeline: PipelineRow): PlannedStep[] {
  return JSON.parse(pipeline.steps);
}

function withQuote(error: string | null, run: RunRow | undefined): string | null {
  return error && `${error}${run?.error_quote ?? ''}`;
}

export function presentRun(run: RunRow): Run {
  return {
    id: run.id,
    skill: run.skill,
    revision: run.revision,
    params: JSON.parse(run.params),
    input_key: run.input_key,
    input_sha256: run.input_sha256,
    output_key: run.output_key,
    output_sha256: run.output_sha256,
    output_size: run.output_size,
    state: run.state,
    error: withQuote(run.error, run),
    exit_code: run.exit_code,
    timeout: run.timeout_ms / 1000,
    pipeline_id: run.pipeline_id,
    created_at: timeOf(run.created_at),
    started_at: timeOf(run.started_at),
    ended_at: timeOf(run.ended_at),
  };
}

export function presentPipeline({ pipeline, runs }: { pipeline: PipelineRow; runs: RunRow[] }): Pipeline {
  return {
    id: pipeline.id,
    state: pipeline.state === 'queued' && runs[0]?.state !== 'queued' ? 'running' : pipeline.state,
    error: withQuote(pipeline.error, runs.at(-1)),
    skills: stepsOf(pipeline).map(({ skill, revision }) => `${skill}@${revision}`),
    steps: runs.map(presentRun),
    input_key: pipeline.input_key,
    output_key: pipeline.state === 'completed' ? (runs.at(-1)?.output_key ?? null) : null,
    created_at: timeOf(pipeline.created_at),
    ended_at: timeOf(pipeline.ended_at),
  };
}
