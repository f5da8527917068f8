import { posix } from 'node:path';
import { ignore, SandpenError } from '../../../../api/errors.js';
import type { Definition } from '../../../../api/skills.js';
import { formatDuration, formatSize } from '../../../../api/units.js';
import type { ExecRow } from '../../../platform/database/schema.js';
import type { ObjectRow, RunRow } from '../../../platform/database/skill-tables.js';
import { newId } from '../../../platform/util/ids.js';
import { type BoxClient, quoted } from '../../../sandbox/execs/box-client.js';
import { EXPLANATIONS, presentExec } from '../../../sandbox/execs/rows.js';
import { limited, peek } from '../bytes.js';
import type { SkillContext } from '../context.js';
import { extensionOf } from '../formats.js';
import { refusedHosts } from '../hints.js';
import { faultOf } from '../schemas.js';
import type { Outcome } from './ending.js';
import { maxOutputOf, outputPathOf } from './launch.js';
import type { Logs } from './logs.js';

interface Exited {
  run: RunRow;
  definition: Definition;
  exec: ExecRow;
  logs: Logs;
}

function overLimit(max: number): SandpenError {
  const hint = "Raise the skill's --max-output, or the server's --max-run-output.";
  return new SandpenError('too_large', `The output is over its limit of ${formatSize(max)}.`, hint);
}

async function explainFailure(client: BoxClient, { run, definition, exec, logs }: Exited): Promise<Outcome> {
  let said = Buffer.from(logs.tail).toString();
  if (!said.trim() && !definition.output) {
    // Some scripts, and Claude Code, give their complaint on stdout.
    await using stdout = await peek(client.read(outputPathOf(definition))).catch(ignore('not_found', 'file_error'));
    said = stdout?.head.toString() ?? '';
  }
  const quote = `${quoted(said)}${refusedHosts(presentExec(exec))}`;
  if (exec.reason === 'timed_out') {
    const limit = formatDuration(run.timeout_ms / 1000);
    return { state: 'timed_out', error: `The run timed out after ${limit}. Give it longer with --timeout.`, quote };
  }
  const why =
    exec.message === EXPLANATIONS.out_of_memory
      ? 'The run ran out of memory. Import the skill with more --memory.'
      : (exec.message ?? `The skill exited with code ${exec.exit_code}.`);
  return { state: 'failed', error: why, quote };
}

async function storeOutput(
  context: SkillContext,
  client: BoxClient,
  { run, definition }: Exited,
  isFolder: boolean,
): Promise<ObjectRow> {
  const path = outputPathOf(definition);
  const max = maxOutputOf(context, definition);
  await using content = await peek(
    limited(isFolder ? client.pack(path) : client.read(path), max, () => overLimit(max)),
  );
  const name = definition.output
    ? `${posix.basename(path)}${isFolder ? '.tar' : ''}`
    : `${run.skill}${extensionOf(definition.output_format, content.head)}`;
  return await context.storage.write({ id: newId('object'), org_id: run.org_id, name }, content.all);
}

/** The outcome of a command that has exited. Its output is kept only if it succeeded and the output is valid. */
export async function collect(context: SkillContext, client: BoxClient, exited: Exited): Promise<Outcome> {
  const { definition, exec, logs } = exited;
  const { storage } = context;
  const max = maxOutputOf(context, definition);
  const found = await client.stat(outputPathOf(definition)).catch(ignore('not_found'));
  if (found?.type === 'file' && found.size > max) throw overLimit(max);
  if (exec.exit_code !== 0) return explainFailure(client, exited);
  if (!found) {
    const quote = quoted(Buffer.from(logs.tail).toString());
    return { state: 'failed', error: `The skill exited with code 0, and left no ${outputPathOf(definition)}.`, quote };
  }

  const output = await storeOutput(context, client, exited, found.type === 'directory');
  const fault = await faultOf('output', definition.output_format, output.size, storage.read(output));
  if (!fault) return { state: 'completed', output };
  await storage.discard(output);
  const [what, ...particulars] = fault.split(': ');
  return { state: 'failed', error: `The output ${what}.`, quote: quoted(particulars.join(': ')) };
}
