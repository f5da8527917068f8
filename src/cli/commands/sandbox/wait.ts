import { ERRORS } from '../../../api/errors.js';
import type { Pipeline, Run } from '../../../api/runs.js';
import { isOver } from '../../../api/skill-terms.js';
import { formatDuration, formatSize } from '../../../api/units.js';
import type { Context } from '../../context.js';
import { exitCodeOf } from '../../exec/sinks.js';
import { fields, note } from '../../print.js';

/** How long each request waits. On a terminal, the progress line is redrawn between two requests. */
const WAIT_SECONDS = { terminal: 1, otherwise: 25 };

export interface WaitFlags {
  outputKeyOnly?: boolean;
  detach?: boolean;
}

interface Jobs<Job> {
  get(id: string, options: { wait: number }): Promise<Job>;
  cancel(id: string): Promise<Job>;
}

export function durationOf({ started_at, ended_at }: Run): string | null {
  return started_at && formatDuration(((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at)) / 1000);
}

export function describeRun(run: Run): string {
  return fields({
    Run: run.id,
    Skill: `${run.skill}@${run.revision}`,
    Parameters: Object.keys(run.params).length > 0 ? JSON.stringify(run.params) : null,
    State: run.state,
    Took: run.ended_at && durationOf(run),
    Pipeline: run.pipeline_id,
    Input: run.input_key,
    Output: run.output_key,
    Size: run.output_size === null ? null : formatSize(run.output_size),
  });
}

export function describePipeline({ id, state, skills, steps, output_key }: Pipeline): string {
  const lines = skills.map((skill, index) => {
    const run = steps[index];
    const facts = run ? [run.id, run.state, run.output_key] : [isOver(state) ? 'not run' : 'waiting'];
    return [`Step ${index + 1}`, [skill, ...facts].filter(Boolean).join('  ')];
  });
  return fields({ Pipeline: id, State: state, ...Object.fromEntries(lines), Output: output_key });
}

export function failureCodeOf({ state }: Run | Pipeline): number {
  return state === 'timed_out' ? ERRORS.timed_out.exit : 1;
}

function currentRun(job: Run | Pipeline): Run | undefined {
  return 'steps' in job ? job.steps.at(-1) : job;
}

/** Ctrl+C cancels, even before the server has said what the id is. A second one leaves at once. */
async function follow<Job extends Run | Pipeline>(jobs: Jobs<Job>, start: () => Promise<Job>) {
  let interrupted = false;
  const interrupt = new Promise<undefined>((resolve) =>
    process.on('SIGINT', () => {
      if (interrupted) process.exit(exitCodeOf('SIGINT'));
      interrupted = true;
      resolve(undefined);
    }),
  );
  const { isTTY } = process.stderr;
  let job = await start();
  try {
    while (!isOver(job.state)) {
      const waited = jobs.get(job.id, { wait: WAIT_SECONDS[isTTY ? 'terminal' : 'otherwise'] });
      job = (await Promise.race([interrupt, waited])) ?? (await jobs.cancel(job.id));
      const run = currentRun(job);
      if (isTTY && run) process.stderr.write(`\r${run.skill} (${run.id}): ${run.state} ${durationOf(run) ?? ''}\x1b[K`);
    }
  } finally {
    if (isTTY) process.stderr.write('\r\x1b[K');
  }
  return { job, interrupted };
}

/** Waits for a run or a pipeline, and reports it. With --output-key-only, stdout gets a key or nothing. */
export async function runAndReport<Job extends Run | Pipeline>(
  context: Context,
  jobs: Jobs<Job>,
  { start, describe }: { start(): Promise<Job>; describe(job: Job): string },
  { outputKeyOnly, detach }: WaitFlags,
): Promise<void> {
  if (detach) return context.print(await start(), ({ id }) => id);
  const { job, interrupted } = await follow(jobs, start);
  if (!outputKeyOnly) context.print(job, describe);
  if (job.state === 'completed' && job.output_key) {
    if (outputKeyOnly) process.stdout.write(`${job.output_key}\n`);
    else if (!context.json && process.stderr.isTTY) note(`\nRead it: sandpen storage get --key ${job.output_key}`);
    return;
  }
  note(`sandpen: ${job.error}\nSee its logs: sandpen sandbox logs ${currentRun(job)?.id}`);
  process.exitCode = interrupted ? exitCodeOf('SIGINT') : failureCodeOf(job);
}
