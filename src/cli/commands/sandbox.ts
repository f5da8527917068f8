import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { ERRORS, SandpenError } from '../../api/errors.js';
import type { Pipeline, Run } from '../../api/runs.js';
import { isOver, RUN_STATES, type RunState } from '../../api/terms.js';
import { formatDuration, formatSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Context, Register } from '../context.js';
import { exitCodeOf, writeTo } from '../exec/sinks.js';
import { duration, LIMIT, repeated } from '../flags.js';
import { ago, fields, note, plain, table } from '../print.js';

function parseParams(pairs: string[], hint = 'Write -P NAME=VALUE'): Record<string, string> {
  const params = new Map<string, string>();
  for (const pair of pairs) {
    const [, name, value = ''] = /^\s*([^=\s]+)=(.*)$/s.exec(pair) ?? [];
    if (!name) throw new SandpenError('invalid_request', `${JSON.stringify(pair)} is not NAME=VALUE.`, hint);
    if (params.has(name)) throw new SandpenError('invalid_request', `The parameter ${name} is given twice.`, hint);
    params.set(name, value);
  }
  return Object.fromEntries(params);
}

/** `SLUG[:k=v,k2=v2]`. `\,` is a comma, and any other backslash is itself, so that a pattern needs no doubling. */
export function parseStep(text: string): { skill: string; params: Record<string, string> } {
  const [skill = '', ...rest] = text.split(':');
  const pairs = rest
    .join(':')
    .split(/(?<!\\),/)
    .filter((pair) => pair !== '')
    .map((pair) => pair.replaceAll('\\,', ','));
  return {
    skill,
    params: parseParams(pairs, 'Write --step SLUG:a=1,b=2, and a comma in a value as \\, within quotes.'),
  };
}

/** How long each request waits. On a terminal, the progress line is redrawn between two requests. */
const WAIT_SECONDS = { terminal: 1, otherwise: 25 };

interface WaitFlags {
  outputKeyOnly?: boolean;
  detach?: boolean;
}

interface Jobs<Job> {
  get(id: string, options: { wait: number }): Promise<Job>;
  cancel(id: string): Promise<Job>;
}

function durationOf({ started_at, ended_at }: Run): string | null {
  return started_at && formatDuration(((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at)) / 1000);
}

function describeRun(run: Run): string {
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

function describePipeline({ id, state, skills, steps, output_key }: Pipeline): string {
  const lines = skills.map((skill, index) => {
    const run = steps[index];
    const facts = run ? [run.id, run.state, run.output_key] : [isOver(state) ? 'not run' : 'waiting'];
    return [`Step ${index + 1}`, [skill, ...facts].filter(Boolean).join('  ')];
  });
  return fields({ Pipeline: id, State: state, ...Object.fromEntries(lines), Output: output_key });
}

function failureCodeOf({ state }: Run | Pipeline): number {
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
async function runAndReport<Job extends Run | Pipeline>(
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

const FOLLOW_MS = 250;
const EITHER_ID = ['<id>', 'of a run or a pipeline'] as const;

interface StartFlags extends WaitFlags {
  inputKey: string;
  timeout?: number;
}

const runTable = table<Run>(
  {
    ID: ({ id }) => id,
    SKILL: ({ skill }) => skill,
    STATE: ({ state }) => state,
    QUEUED: ({ created_at }) => ago(created_at),
    TOOK: durationOf,
    'OUTPUT KEY': ({ output_key }) => output_key,
  },
  'There are no runs. Start one: sandpen sandbox run SLUG --input-key KEY',
);

const isPipeline = (id: string): boolean => id.startsWith('p');

function addWaitFlags(command: Command): Command {
  return command
    .option('--output-key-only', 'print only the output key; on a failure, nothing')
    .addOption(new Option('--detach', 'print the id, and do not wait').conflicts('outputKeyOnly'));
}

function addStartFlags(command: Command): Command {
  return addWaitFlags(
    command
      .requiredOption('--input-key <key>', 'from `storage put`, or from an earlier run')
      .option('--timeout <duration>', "the time limit of a run, in place of the skill's", duration),
  );
}

/** An empty key is what `$(…)` leaves of a command that failed. */
function inputOf({ inputKey }: StartFlags): { input_key: string } {
  if (inputKey) return { input_key: inputKey };
  throw new SandpenError(
    'invalid_request',
    '--input-key is empty.',
    'The command that was to give the key may have failed.',
  );
}

export const sandbox: Register = (parent, context) => {
  const group = parent
    .command('sandbox')
    .description('run skills, each in a fresh box; for a lasting sandbox, see `sandpen box`');

  function run(options: Parameters<typeof context.client.sandbox.start>[0], flags: WaitFlags): Promise<void> {
    const { sandbox } = context.client;
    return runAndReport(context, sandbox, { start: () => sandbox.start(options), describe: describeRun }, flags);
  }

  addStartFlags(group.command('run').description('run a skill on a stored input; Ctrl+C cancels'))
    .argument('<skill>', 'SLUG, or SLUG@REVISION')
    .option('-P, --param <name=value>', 'set a parameter', repeated)
    .action((skill: string, flags: StartFlags & { param?: string[] }) =>
      run({ skill, ...inputOf(flags), params: parseParams(flags.param ?? []), timeout: flags.timeout }, flags),
    );

  addStartFlags(group.command('pipe').description("run skills in turn, each on the last one's output; Ctrl+C cancels"))
    .requiredOption('--step <slug[:k=v,k2=v2]>', 'a step; in a value, \\, is a comma', repeated)
    .option('--allow-empty', 'pass an empty output on, where it would stop the pipeline')
    .action((flags: StartFlags & { step: string[]; allowEmpty?: boolean }) => {
      const steps = flags.step.map((text) => ({ ...parseStep(text), timeout: flags.timeout }));
      const options = { steps, ...inputOf(flags), allow_empty: flags.allowEmpty };
      const { pipelines } = context.client.sandbox;
      return runAndReport(
        context,
        pipelines,
        { start: () => pipelines.start(options), describe: describePipeline },
        flags,
      );
    });

  addWaitFlags(group.command('rerun').description('run the same revision again, with the same input and parameters'))
    .argument('<id>', 'of a run')
    .action(async (id: string, flags: WaitFlags) => {
      const { skill, revision, input_key, params, timeout } = await context.client.sandbox.get(id);
      await run({ skill: `${skill}@${revision}`, input_key, params, timeout: timeout || undefined }, flags);
    });

  group
    .command('list')
    .description('list runs, newest first')
    .addOption(new Option('--state <state>', 'only those in this state').choices(RUN_STATES))
    .option('--skill <slug>', 'only those of this skill')
    .option(...LIMIT)
    .action(async ({ limit, ...filter }: { state?: RunState; skill?: string; limit?: number }) =>
      context.print(await gather((page) => context.client.sandbox.list({ ...filter, ...page }), limit), runTable),
    );

  for (const [verb, description] of [
    ['get', 'show a run or a pipeline'],
    ['wait', 'wait until a run or a pipeline has ended, and show it'],
    ['cancel', 'cancel a run or a pipeline'],
  ] as const) {
    group
      .command(verb)
      .description(description)
      .argument(...EITHER_ID)
      .action(async (id: string) => {
        const { sandbox } = context.client;
        const job = await (isPipeline(id) ? sandbox.pipelines : sandbox)[verb](id);
        context.print(job, () => ('steps' in job ? describePipeline(job) : describeRun(job)));
        if (job.error && (verb === 'wait' || !context.json)) note(job.error);
        if (verb === 'wait' && job.state !== 'completed') process.exitCode = failureCodeOf(job);
      });
  }

  group
    .command('logs')
    .description('print what a run wrote, its output aside')
    .argument('<id>', 'of a run')
    .option('-f, --follow', 'go on until it ends')
    .option('--allow-gaps', 'print what is still kept, and do not exit 125 for the rest')
    .action(async (id: string, { follow, allowGaps }: { follow?: boolean; allowGaps?: boolean }) => {
      let dropped = 0;
      let offset = 0;
      for (;;) {
        const logs = await context.client.sandbox.logs(id, { offset });
        dropped += logs.dropped;
        if (logs.dropped > 0) note(`sandpen: truncated: ${formatSize(logs.dropped)} of the logs are no longer kept.`);
        const text = process.stdout.isTTY ? logs.text.replace(/[^\n\t]+/g, plain) : logs.text;
        await writeTo(process.stdout, context.json ? `${JSON.stringify(logs)}\n` : text);
        const isAll = logs.next_offset === offset || context.json;
        if (logs.ended || (!follow && isAll)) break;
        if (isAll) await sleep(FOLLOW_MS);
        offset = logs.next_offset;
      }
      if (dropped > 0 && !allowGaps) {
        throw new SandpenError('output_lost', 'The logs are not whole.', 'To accept that, add --allow-gaps.');
      }
    });
};
