import { ignore, messageOf, SandpenError } from '../../../../api/errors.js';
import type { Cronjob, cronjobRoutes } from '../../../../api/workspaces.js';
import type { HandlersOf } from '../../../platform/calls.js';
import { timeOf } from '../../../platform/core.js';
import type { CronjobRow } from '../../../platform/database/terminal-tables.js';
import { inBackground, repeat } from '../../../platform/util/async.js';
import { newId, sha256 } from '../../../platform/util/ids.js';
import type { Terminals } from '../terminals/index.js';
import { findTerminal, presentTerminal, type Row } from '../terminals/rows.js';
import type { WorkspaceContext } from '../workspaces/context.js';
import type { WorkspacePlace } from '../workspaces/places.js';
import { readRow, writeRow } from '../workspaces/rows.js';
import { type Job, nextTime } from './format.js';
import { jobsOf, markOf, scan, schedulerIn } from './scan.js';

const SCAN_MS = 3000;
const AT_ONCE = 16;

export interface Cronjobs {
  handlers: HandlersOf<typeof cronjobRoutes>;
  /** Saves the helper box that would find a new cronjobs/ empty. */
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
  const { db, clock, places, signal } = context;
  const updating = ({ org_id, workspace, file, job }: CronjobRow) =>
    db.updateTable('cronjobs').where((row) => row.and({ org_id, workspace, file, job }));

  const lastRunOf = (row: CronjobRow) => findTerminal(db, row.org_id, terminalNameOf(row)).catch(ignore('not_found'));

  async function present(row: CronjobRow): Promise<Cronjob> {
    const [job, last]: [Job | null, Row | undefined] = [JSON.parse(row.job ?? 'null'), await lastRunOf(row)];
    return {
      ...{ file: row.file, schedule: job?.schedule ?? null, type: job?.type ?? null, terminal: terminalNameOf(row) },
      status: last ? presentTerminal(last, clock.now()).status : null,
      ...{ next_at: timeOf(row.next_at), last_at: timeOf(row.last_at), error: row.error },
    };
  }

  /** Each run gets a new terminal, in place of the last one. */
  async function start(row: CronjobRow, { type, dir, task }: Job): Promise<void> {
    const [caller, name] = [schedulerIn(row.org_id), terminalNameOf(row)];
    const last = await lastRunOf(row);
    if (last && (last.workspace !== row.workspace || /running|waiting/.test(presentTerminal(last, clock.now()).status)))
      throw new SandpenError('wrong_state', `A run was left out, since ${name} is still at work.`, 'Wait, or kill it.');
    if (last) await terminals.kill(caller, last, signal);
    await terminals.create(caller, newId('terminal'), { type, dir, task, name }, signal);
  }

  async function fire(row: CronjobRow): Promise<void> {
    const place = await places.find(row.org_id, row.workspace).catch(ignore('not_found'));
    const { org_id, workspace, next_at } = row;
    if (!place)
      return void (await db
        .deleteFrom('cronjobs')
        .where((each) => each.and({ org_id, workspace }))
        .execute());
    // A file that has just been changed or removed must not run as it was.
    await scan(context, place);
    const [job, now]: [Job, number] = [JSON.parse(row.job ?? '{}'), clock.now()];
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

  const firing = new Map<string, Promise<unknown>>();
  let timers: Promise<void>[] = [];
  async function fireDue(): Promise<void> {
    const due = db.selectFrom('cronjobs').selectAll().where('next_at', '<=', clock.now()).orderBy('next_at');
    for (const row of await due.limit(AT_ONCE).execute()) {
      const key = `${row.org_id}/${row.workspace}/${row.file}`;
      if (firing.has(key) || firing.size >= AT_ONCE) continue;
      const fired = inBackground(context, 'starting a cron job', fire(row)).then(() => firing.delete(key));
      firing.set(key, fired);
    }
  }

  async function scanAll(): Promise<void> {
    for (const { id } of await db.selectFrom('orgs').select('id').execute())
      for (const place of await places.list(id)) await inBackground(context, 'reading cron jobs', scan(context, place));
  }

  return {
    handlers: {
      async 'GET /v1/workspaces/{name}/cronjobs'({ caller, params }) {
        const place = await places.find(caller.org_id, params.name);
        await scan(context, place);
        return { items: await Promise.all((await jobsOf(db, place).execute()).map(present)), next_cursor: null };
      },
    },
    noteEmpty: async (place) => writeRow(db, await readRow(db, place), { cron_mark: await markOf(place, []) }),
    run() {
      timers = [
        repeat(context, 'looking for cron jobs', SCAN_MS, scanAll),
        repeat(context, 'starting cron jobs', 1000, fireDue),
      ];
    },
    async finish() {
      await Promise.all(timers);
      await Promise.all(firing.values());
    },
  };
}
