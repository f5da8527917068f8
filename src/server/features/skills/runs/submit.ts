import { SandpenError } from '../../../../api/errors.js';
import type { StartPipeline, Step } from '../../../../api/runs.js';
import type { Format } from '../../../../api/skills.js';
import type { Caller } from '../../../platform/calls.js';
import { msOf } from '../../../platform/core.js';
import { newId } from '../../../platform/util/ids.js';
import { requireGrants, requireWithinServer } from '../../../resources/auth/grants.js';
import { requireScopes } from '../../../resources/auth/keys.js';
import { keyOf } from '../../../resources/storage/index.js';
import type { SkillContext } from '../context.js';
import { clashOf, formatOfName } from '../formats.js';
import { howToStore, NO_WAY_TO_RUN } from '../hints.js';
import { resolveParameters } from '../parameters.js';
import { definitionOf, findRevision, lockSkills } from '../revisions.js';
import { draftRun, type PlannedStep } from './rows.js';

/** The format of a step's input, and the name of the file or skill that it comes from. */
interface StepInput {
  format: Format;
  from: string;
}

export function requireOwnOrg({ org_id }: Caller, workspace_id: string | undefined): void {
  if (workspace_id === undefined || workspace_id === org_id) return;
  const hint = `Leave workspace_id out, or give the id of this key's org: ${org_id}`;
  throw new SandpenError('not_found', `There is no org ${JSON.stringify(workspace_id)} for this key.`, hint);
}

async function planStep(context: SkillContext, caller: Caller, step: Step, feed: StepInput) {
  const { db, vault, settings } = context;
  const row = await findRevision(db, caller.org_id, step.skill);
  const { slug, revision } = row;
  const definition = definitionOf(row);
  if (!definition.entry && !definition.agent) {
    throw new SandpenError('unsupported', `The skill ${slug} has no entry and no agent.`, NO_WAY_TO_RUN);
  }
  const params = resolveParameters(slug, definition.params, step.params);

  await requireGrants(context, caller, definition);
  const secrets = await vault.find(caller.org_id, definition.secrets);
  const missing = definition.secrets.find((name) => !secrets.some((secret) => secret.name === name));
  if (missing) {
    const message = `The skill ${slug} needs the secret ${missing}, which is not in the vault.`;
    throw new SandpenError('not_found', message, howToStore(missing, definition.agent));
  }
  requireWithinServer(context, [...definition.allow, ...secrets.flatMap(({ hosts }) => hosts)]);

  const clash = clashOf(feed.format, definition.input_format);
  if (clash) {
    const hint = `Convert it first, or see what the skill takes: sandpen skill get ${slug}`;
    throw new SandpenError('invalid_request', `The skill ${slug} ${clash} from ${feed.from}.`, hint);
  }
  const timeout_ms = msOf(step.timeout ?? definition.timeout ?? settings['default-run-timeout']);
  const planned: PlannedStep = { skill: slug, revision, params, secrets: definition.secrets, timeout_ms };
  return { planned, next: { format: definition.output_format, from: slug } };
}

/** Checks every step, and queues the first. A run by itself is one step with no pipeline. Asking again changes nothing. */
export async function submit(
  context: SkillContext,
  caller: Caller,
  { id, kind }: { id: string; kind: 'run' | 'pipeline' },
  asked: StartPipeline,
): Promise<void> {
  const { db, storage, clock, audit } = context;
  const { org_id } = caller;
  if (await db.selectFrom(`${kind}s`).select('id').where('id', '=', id).executeTakeFirst()) return;
  requireOwnOrg(caller, asked.workspace_id);
  requireScopes(caller, ['storage:read']);
  const input = await storage.find(org_id, asked.input_key);

  const steps: PlannedStep[] = [];
  let feed: StepInput = { format: formatOfName(input.name), from: input.name };
  for (const [index, step] of asked.steps.entries()) {
    const { planned, next } = await planStep(context, caller, step, feed).catch((error) => {
      if (kind === 'run' || !(error instanceof SandpenError)) throw error;
      throw new SandpenError(error.code, `Step ${index + 1}: ${error.message}`, error.hint);
    });
    steps.push(planned);
    feed = next;
  }

  const common = { org_id, input_key: keyOf(input), created_at: clock.now() };
  const ids = kind === 'run' ? { id, pipeline_id: null } : { id: newId('run'), pipeline_id: id };
  const place = { ...common, ...ids, caller: JSON.stringify(caller), step: 0, input_sha256: input.sha256 };
  const run = draftRun(place, steps[0] as PlannedStep);
  await db.transaction().execute(async (trx) => {
    // The lock settles a race with `skill remove`: either this fails to find the skill, or the removal finds it in use.
    await lockSkills(trx, org_id);
    for (const { skill, revision } of steps) await findRevision(trx, org_id, `${skill}@${revision}`);
    if (kind === 'pipeline') {
      const allow_empty = asked.allow_empty ? 1 : 0;
      await trx
        .insertInto('pipelines')
        .values({ ...common, id, steps: JSON.stringify(steps), allow_empty, state: 'queued', cancelled: 0 })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    }
    const insert = trx
      .insertInto('runs')
      .values(run)
      .onConflict((conflict) => conflict.doNothing());
    if (!(await insert.returning('id').executeTakeFirst())) return;
    await audit(trx, caller, `${kind}.start`, id, { skills: steps.map(({ skill }) => skill) });
  });
}
