import { posix } from 'node:path';
import { z } from 'zod';
import { SandpenError } from '../../api/errors.js';
import { Path, pageOf, text } from '../../api/fields.js';
import { runRoutes } from '../../api/runs.js';
import { skillRoutes } from '../../api/skills.js';
import { storageRoutes } from '../../api/storage.js';
import { isOver } from '../../api/terms.js';
import { boxFor } from '../boxes.js';
import { Place, presentContent, readContent } from '../content.js';
import { lastLine, lastOf, PAGE_BYTES } from '../text.js';
import { type Call, countdown, imageTool, inBox, orUndo, paging, tool, Wait } from '../tool.js';
import { At } from './files.js';

const LOG_BYTES = PAGE_BYTES / 6;

const Skill = skillRoutes['GET /v1/skills/{id}'].reply;
const Run = runRoutes['GET /v1/runs/{id}'].reply;
const Key = runRoutes['POST /v1/runs'].body.shape.input_key;

const Named = z.strictObject({ id: text(200).min(1).describe("The run's id.") });
const State = Run.pick({ id: true, skill: true, state: true, error: true, output_key: true, output_size: true });
const Result = State.extend({
  output: z.string().optional().describe('The first page of the output, if that is text. read_object has the rest.'),
  next_offset: z.int().nullable().optional(),
  logs: z.string().describe('How its logs end.'),
});

const Start = runRoutes['POST /v1/runs'].body.omit({ workspace_id: true }).extend({
  input: z.string().optional().describe('The input, as text.'),
  input_path: Path.optional().describe('Or a file in a box.'),
  input_key: Key.optional().describe("Or a stored object, such as an earlier run's `output_key`."),
  input_name: storageRoutes['POST /v1/storage'].query.shape.name
    .optional()
    .describe('The file name that the skill sees, such as data.csv.'),
  wait: Wait,
  ...inBox,
});

async function storeInput({ input, input_path, input_key, input_name, box }: z.output<typeof Start>, call: Call) {
  const { client, signal } = call;
  if ([input, input_path, input_key].filter((given) => given !== undefined).length !== 1) {
    throw new SandpenError('invalid_request', 'A run takes one input.', 'Give one of input, input_path and input_key.');
  }
  if (input_key !== undefined) return input_key;
  const data = input_path ? await (await boxFor(call, box)).files.stream(input_path, { signal }) : (input ?? '');
  return (await client.storage.put(input_name ?? posix.basename(input_path ?? 'input'), data, { signal })).key;
}

async function waitForRun(
  id: string,
  seconds: number,
  { client, signal, report }: Call,
): Promise<z.input<typeof Result>> {
  const secondsLeft = countdown(seconds);
  let logs = '';
  let offset = 0;
  for (;;) {
    const run = await client.sandbox.get(id, { wait: Math.min(1, secondsLeft()), signal });
    const more = await client.sandbox.logs(id, { offset, signal });
    const gap = more.dropped > 0 ? `[${more.dropped} bytes of the logs are no longer kept.]\n` : '';
    logs = lastOf(logs + gap + more.text, LOG_BYTES);
    offset = more.next_offset;
    if (run.output_key) {
      const output = await readContent(await client.storage.stream(run.output_key, { signal }), Place.parse({}));
      return { ...run, logs, ...(output.kind === 'text' && { output: output.text, next_offset: output.next_offset }) };
    }
    if (isOver(run.state) || secondsLeft() === 0) return { ...run, logs };
    report(lastLine(logs) || `The run is ${run.state}`);
  }
}

export const skillTools = {
  list_skills: tool({
    title: 'List skills',
    description: 'Lists the skills that run_skill can run, with their parameters.',
    effect: 'reads',
    input: z.strictObject({ ...paging, limit: paging.limit.unwrap().default(20) }),
    output: pageOf(Skill.pick({ slug: true, description: true, params: true, input_format: true })),
    run: (query, { client, signal }) => client.skills.list({ ...query, signal }),
  }),

  run_skill: tool({
    title: 'Run a skill',
    description:
      'Runs a skill on one input, in a throwaway box, and returns its output. ' +
      'If `state` is still "queued" or "running" after `wait`, go on with wait_run.',
    effect: 'runs',
    input: Start,
    output: Result,
    async run(start, call) {
      const { skill, params, timeout, wait } = start;
      const { sandbox, storage } = call.client;
      const input_key = await storeInput(start, call);
      const { id } = await sandbox.start({ skill, params, timeout, input_key }).catch(async (error) => {
        // The run was refused, so nothing will use the input that was stored for it.
        if (input_key !== start.input_key) await storage.remove(input_key);
        throw error;
      });
      return orUndo(waitForRun(id, wait, call), call, () => sandbox.cancel(id));
    },
  }),

  wait_run: tool({
    title: 'Wait for a run',
    description: 'Waits for a run of a skill, and returns its output.',
    effect: 'reads',
    input: Named.extend({ wait: Wait }),
    output: Result,
    run: ({ id, wait }, call) => waitForRun(id, wait, call),
  }),

  cancel_run: tool({
    title: 'Cancel a run',
    description: 'Ends a run of a skill.',
    effect: 'changes',
    input: Named,
    output: State,
    run: ({ id }, { client, signal }) => client.sandbox.cancel(id, { signal }),
  }),

  read_object: imageTool({
    title: 'Read a stored object',
    description: "Reads a stored object, such as a run's `output_key`, as read_file reads a file.",
    effect: 'reads',
    input: Place.extend({ key: Key }),
    run: async ({ key, ...place }, { client, signal }) =>
      presentContent(key, await client.storage.stream(key, { signal }), place),
  }),

  save_object: tool({
    title: 'Save a stored object',
    description: "Writes a stored object, such as a run's `output_key`, to a file in a box.",
    effect: 'changes',
    input: At.extend({ key: Key }),
    output: z.object({ name: z.string(), size: z.int() }),
    async run({ box, path, key }, call) {
      const { files } = await boxFor(call, box);
      const { client, signal } = call;
      return files.write(path, await client.storage.stream(key, { signal }), { signal });
    },
  }),
};
