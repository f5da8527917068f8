import { ignore, messageOf, SandpenError } from '../../../../api/errors.js';
import type { Cronjob, cronjobRoutes } from '../../../../api/workspaces.js';
import type { HandlersOf } from '../../../platform/calls.js';
import { timeOf } from '../../../platform/core.js';
import type { CronjobRow } from '../../../platform/database/terminal-tables.js';
import { inBackground, repeat } from '../../../platform/util/async.js';
import { newId, sha256 } from '../../../platform/util/ids.js';
import type { Terminals } from '../terminals/index.js';
import { findTerminal, presentTerminal } from '../terminals/rows.js';
import type { WorkspaceContext } from '../workspaces/context.js';
import type { WorkspacePlace } from '../workspaces/places.js';
import { readRow, writeRow } from '../workspaces/rows.js';
import { type Job, nextTime } from './format.js';
import { CRON_TOPIC, fingerprintOf, jobsOf, scan, schedulerIn } from './scan.js';

const SCAN_MS = 3000;
const AT_ONCE = 16;
/** A job that is being started stays due until it is claimed, so the loop comes back this much later. */
const RECHECK_MS = 1000;

export interface Cronjobs {
  handlers: HandlersOf<typeof cronjobRoutes>;
  /** Records that a new cronjobs/ is empty, so that no helper box is started to read it. */
  noteEmpty(place: WorkspacePlace): Promise<void>;
  run(): void;
  /** Call once the server's signal has aborted. Returns when it has deleted its helper boxes. */
  finish(): Promise<void>;
}

function terminalNameOf({ workspace, file }: CronjobRow): string {
  const name = `cron:${workspace}:${file}`;
  return /^[ -~]{1,100}$/.test(name) ? name : `cron:${workspace}:${sha256(file).slice(0, 12)}`;
}

export function createCronjobs(context: WorkspaceContext, terminals: Terminals): Cronjobs {
  const { db, clock, places, notifier, signal } = context;
  const updating = ({ org_id, workspace, file, job }: CronjobRow) =>
    db.updateTable('cronjobs').where((row) => row.and({ org_id, workspace, file, job }));

  const lastRunOf = (row: CronjobRow) => findTerminal(db, row.org_id, terminalNameOf(row)).catch(ignore('not_found'));

  async function present(row: CronjobRow): Promise<Cronjob> {
    const job: Job | null = JSON.parse(row.job ?? 'null');
    const last = await lastRunOf(row);
    return {
      ...{ file: row.file, schedule: job?.schedule ?? null, type: job?.type ?? null, terminal: terminalNameOf(row) },
      status: last ? presentTerminal(last, clock.now()).status : null,
      ...{ next_at: timeOf(row.next_at), last_at: timeOf(row.last_at), error: row.error },
    };
  }

  /** Each run gets a new terminal, in place of the last one. */
  async function start(row: CronjobRow, { type, dir, task }: Job): Promise<void> {
    const caller = schedulerIn(row.org_id);
    const name = terminalNameOf(row);
    const last = await lastRunOf(row);
    if (last && (last.workspace !== row.workspace || /running|waiting/.test(presentTerminal(last, clock.now()).status)))
      throw new SandpenError('wrong_state', `A run was left out, since ${name} is still at work.`, 'Wait, or kill it.');
    if (last) await terminals.kill(caller, last, signal);
    await terminals.create(caller, newId('terminal'), { type, dir, task, name }, signal);
  }

  async function fire(row: CronjobRow): Promise<void> {
    const place = await places.find(row.org_id, row.workspace).catch(ignore('not_found'));
    const { org_id, workspace, next_at } = row;
    if (!place) {
      await db.deleteFrom('cronjobs').where('org_id', '=', org_id).where('workspace', '=', workspace).execute();
      return notifier.notify(db, CRON_TOPIC);
    }
    // A file that has just been changed or removed must not run as it was.
    await scan(context, place);
    const job: Job = JSON.parse(row.job ?? '{}');
    const now = clock.now();
    const claim = updating(row)
      .where('next_at', '=', next_at)
      .set({ next_at: nextTime(job, now), last_at: now });
    if (!(await claim.returning('file').executeTakeFirst())) return;
    const error = await start(row, job).then(
      () => null,
      (cause) => `${messageOf(cause)} ${cause instanceof SandpenError ? cause.hint : ''}`.trim(),
    );
    await updating(row).set({ error }).execute();
  }

  /** A helper box that is refused or deleted is no fault of the server's, and the next pass tries again. */
  function warn(err: unknown): void {
    if (!(err instanceof SandpenError)) throw err;
    context.log.warn({ err }, 'cron jobs could not be read');
  }

  const firing = new Map<string, Promise<unknown>>();
  let loops: Promise<void>[] = [];

  /** Starts the jobs that are due. Returns the time of the next pass. */
  async function fireDue(): Promise<number | undefined> {
    const scheduled = db.selectFrom('cronjobs').selectAll().where('next_at', 'is not', null).orderBy('next_at');
    const first = await scheduled.limit(AT_ONCE).execute();
    const now = clock.now();
    const due = first.filter(({ next_at }) => Number(next_at) <= now);
    for (const row of due) {
      const key = `${row.org_id}/${row.workspace}/${row.file}`;
      if (firing.has(key) || firing.size >= AT_ONCE) continue;
      const fired = inBackground(context, 'starting a cron job', fire(row).catch(warn)).then(() => firing.delete(key));
      firing.set(key, fired);
    }
    return due.length > 0 ? now + RECHECK_MS : (first[0]?.next_at ?? undefined);
  }

  const lastScans = notifier.cached([CRON_TOPIC], async () => {
    const orgs = db.selectFrom('orgs').leftJoin('workspaces', 'workspaces.org_id', 'orgs.id');
    return {
      workspaces: await orgs.select(['orgs.id as org_id', 'path', 'cron_mark']).execute(),
      jobs: await db.selectFrom('cronjobs').select(['org_id', 'workspace', 'file']).orderBy('file').execute(),
    };
  });

  /** Compares each cronjobs/ with its cached mark, so it makes no query while no file changes. */
  async function scanAll(): Promise<void> {
    const { workspaces, jobs } = await lastScans();
    const marks = new Map(workspaces.map(({ path, cron_mark }) => [path, cron_mark]));
    for (const org_id of new Set(workspaces.map((each) => each.org_id))) {
      for (const place of await places.list(org_id, ({ root }) => marks.has(root))) {
        const files = jobs.filter((job) => job.org_id === org_id && job.workspace === place.name);
        if ((await fingerprintOf(place, files)) === (marks.get(place.root) ?? null)) continue;
        await inBackground(context, 'reading cron jobs', scan(context, place).catch(warn));
      }
    }
  }

  return {
    handlers: {
      async 'GET /v1/workspaces/{name}/cronjobs'({ caller, params }) {
        const place = await places.find(caller.org_id, params.name);
        await scan(context, place);
        return { items: await Promise.all((await jobsOf(db, place).execute()).map(present)), next_cursor: null };
      },
    },
    async noteEmpty(place) {
      await writeRow(db, await readRow(db, place), { cron_mark: await fingerprintOf(place, []) });
      await notifier.notify(db, CRON_TOPIC);
    },
    run() {
      loops = [
        repeat(context, 'looking for cron jobs', SCAN_MS, scanAll),
        notifier.loop('starting cron jobs', [CRON_TOPIC], fireDue),
      ];
    },
    async finish() {
      await Promise.all(loops);
      await Promise.all(firing.values());
    },
  };
}
