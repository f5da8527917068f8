import { hasCode, ignore, SandpenError } from '../../../../api/errors.js';
import { MiB } from '../../../../api/limits.js';
import { formatDuration } from '../../../../api/units.js';
import type { Caller } from '../../../platform/calls.js';
import type { ExecRow } from '../../../platform/database/schema.js';
import type { RevisionRow, RunRow } from '../../../platform/database/skill-tables.js';
import { refusalOf } from '../../../resources/auth/keys.js';
import { readBox } from '../../../sandbox/boxes/rows.js';
import { BoxClient } from '../../../sandbox/execs/box-client.js';
import { Overdue, waitForExec, withDeadline } from '../../../sandbox/execs/deadline.js';
import type { SkillContext } from '../context.js';
import { type Dependencies, INSTALL_SECONDS } from '../dependencies.js';
import { INPUT_DIR, OUTPUT_DIR, skillDirOf } from '../layout.js';
import { definitionOf, findRevision } from '../revisions.js';
import { faultOf } from '../schemas.js';
import { readSkill } from '../stored.js';
import { collect } from './collect.js';
import { CANCELLED, type Outcome } from './ending.js';
import { maxOutputOf, planLaunch } from './launch.js';
import { execOf, logsOf } from './logs.js';
import { runTopic } from './rows.js';

const KILL_MS = 5000;
/** Enough to pull an image and copy a large input. Each install has its own time on top. */
const START_SECONDS = 1800;
/** Collecting has this long, and the time that the largest output would take at this rate. */
const COLLECT = { seconds: 60, bytesPerSecond: 8 * MiB };

/** Starts or resumes a run, and returns its outcome. Both signals abort when the lease is lost, and `cancel` at a cancel too. */
export type Perform = (run: RunRow, cancel: AbortSignal, lost: AbortSignal) => Promise<Outcome>;

export function createPerform(context: SkillContext, dependencies: Dependencies): Perform {
  const { db, boxes, execs, storage, log, clock } = context;

  async function requireKey({ key_id }: Caller): Promise<void> {
    const key = await db.selectFrom('keys').selectAll().where('id', '=', key_id).executeTakeFirst();
    const why = key ? refusalOf(key, clock.now())?.message : 'The key is gone.';
    if (!why) return;
    throw new SandpenError(
      'unauthorized',
      `The key that asked for this run no longer works. ${why}`,
      'Run it with another.',
    );
  }

  /** All of this may be done again after a crash, because the skill has not begun until its command is recorded. */
  async function start(run: RunRow, revision: RevisionRow, signal: AbortSignal): Promise<ExecRow> {
    const caller = JSON.parse(run.caller) as Caller;
    const definition = definitionOf(revision);
    await requireKey(caller);
    const input = await storage.find(run.org_id, run.input_key);
    const fault = await faultOf('input', definition.input_format, input.size, storage.read(input));
    if (fault)
      throw new SandpenError(
        'invalid_request',
        `The input ${fault}.`,
        `See what it takes: sandpen skill get ${run.skill}`,
      );
    signal.throwIfAborted();

    // The box is not a throwaway, which could expire while the server is down. The run's job deletes it instead.
    const { allow, secrets, env, image, memory } = definition;
    const settings = { allow, secrets, env, image: image ?? undefined, memory: memory ?? undefined, idle_timeout: 0 };
    const created = await boxes.create(caller, run.box_id, settings);
    const box = created.state === 'running' ? created : await boxes.awake(caller, run.box_id);
    const client = new BoxClient(context, caller, box, signal);

    if (revision.install !== null) {
      await dependencies.ensure({ caller, signal }, revision, client);
      await dependencies.unpack(revision, client);
    }
    await Promise.all([
      // After the dependencies, so that the reviewed files replace any that an install script changed.
      client.unpack(skillDirOf(run.skill), readSkill(context, revision)),
      client.write(`${INPUT_DIR}/${input.name}`, storage.read(input)),
      client.mkdir(OUTPUT_DIR),
    ]);
    const launch = await planLaunch(context, client, { run, definition, inputName: input.name });
    signal.throwIfAborted();
    return client.start(run.exec_id, launch);
  }

  async function finish(run: RunRow, signal: AbortSignal): Promise<Outcome> {
    const revision = await findRevision(db, run.org_id, `${run.skill}@${run.revision}`);
    const definition = definitionOf(revision);
    const bound = (seconds: number, what: string) => ({
      ms: seconds * 1000,
      message: `${what} after ${formatDuration(seconds)}.`,
      signal,
    });

    const toStart = bound(START_SECONDS + definition.dependencies.length * INSTALL_SECONDS, 'The run had not started');
    const started =
      (await execOf(db, run)) ?? (await withDeadline(toStart, (bounded) => start(run, revision, bounded)));
    await context.notifier.notify(db, runTopic(run.id));
    const { ms: timeout_ms, message } = bound(run.timeout_ms / 1000, 'The run timed out');
    const exec = await waitForExec(context, started, { timeout_ms, message, signal });
    if (exec.exit_code === null) {
      const logs = await logsOf(context, exec, signal);
      return { state: 'failed', error: `${exec.message} A run is never started twice.`, logs };
    }

    const seconds = COLLECT.seconds + Math.ceil(maxOutputOf(context, definition) / COLLECT.bytesPerSecond);
    return withDeadline(bound(seconds, 'The output had not been collected'), async (bounded) => {
      const logs = await logsOf(context, exec, bounded);
      const caller: Caller = JSON.parse(run.caller);
      const client = new BoxClient(context, caller, await boxes.awake(caller, run.box_id), bounded);
      const outcome = await collect(context, client, { run, definition, exec, logs });
      return { ...outcome, exit_code: exec.exit_code, logs };
    });
  }

  /** Ends the command, if there is one, so that its logs can be kept. */
  async function killAndKeepLogs(run: RunRow): Promise<Pick<Outcome, 'exit_code' | 'logs'>> {
    let exec = await execOf(db, run);
    if (!exec) return {};
    const box = await readBox(db, run.box_id);
    if (exec.ended_at === null && box.state === 'running') {
      // A guest that does not answer must not keep its run alive. The box goes next, whatever happens here.
      exec = await execs.kill(exec, box, 0, AbortSignal.timeout(KILL_MS)).catch(() => execOf(db, run));
    }
    if (!exec || exec.ended_at === null) return {};
    return { exit_code: exec.exit_code, logs: await logsOf(context, exec, context.signal).catch(ignore('not_found')) };
  }

  function explain(run: RunRow, err: unknown): string {
    if (hasCode(err, 'wrong_state', 'box_failed')) return `The run lost its box. ${(err as Error).message}`;
    if (err instanceof SandpenError) return `${err.message}\n${err.hint}`;
    log.error({ err, run_id: run.id }, 'a run failed');
    return "The server failed. Its log has the details, under this run's id.";
  }

  return async (run, cancel, lost) => {
    try {
      cancel.throwIfAborted();
      return await finish(run, cancel);
    } catch (error) {
      // A server that is stopping, or has lost the lease, leaves the run as it is for the next.
      lost.throwIfAborted();
      const state = error instanceof Overdue ? 'timed_out' : 'failed';
      const outcome: Outcome = cancel.aborted ? CANCELLED : { state, error: explain(run, error) };
      return { ...outcome, ...(await killAndKeepLogs(run)) };
    }
  };
}
