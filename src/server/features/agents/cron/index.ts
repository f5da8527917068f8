import { lstat } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore, messageOf, SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import type { Cronjob, cronjobRoutes } from '../../../../api/workspaces.js';
import { decodeText } from '../../../../protocol/text.js';
import type { Caller, HandlersOf } from '../../../platform/calls.js';
import { timeOf } from '../../../platform/core.js';
import type { Database } from '../../../platform/database/schema.js';
import type { CronjobRow } from '../../../platform/database/terminal-tables.js';
import { inBackground, repeat } from '../../../platform/util/async.js';
import { gather } from '../../../platform/util/growable-buffer.js';
import { newId, sha256 } from '../../../platform/util/ids.js';
import type { BoxClient } from '../../../sandbox/execs/box-client.js';
import type { Terminals } from '../terminals/index.js';
import { findTerminal, presentTerminal } from '../terminals/rows.js';
import { readRow, writeRow } from '../workspaces/box.js';
import type { WorkspaceContext } from '../workspaces/context.js';
import { openHelper, runScript } from '../workspaces/helper.js';
import { folderOf, type WorkspacePlace } from '../workspaces/places.js';
import { CRONJOBS } from '../workspaces/starters.js';
import { type Job, nextTime, parseJob } from './format.js';

const SCAN_MS = 3000;
const AT_ONCE = 16;
/** A job that is being started stays due until it is claimed, so the loop comes back this much later. */
const RECHECK_MS = 1000;

/** Hidden files, old copies and a README are no jobs. */
const LIST = `[ -d "$1" ] && [ ! -L "$1" ] || exit 0
find "$1" -mindepth 1 -maxdepth 1 ! -type d ! -name '[.#]*' ! -name '*~' ! -iname 'readme*' \\
  ! -name '*.bak' ! -name '*.orig' ! -name '*.disabled' -printf '%y %s %f\\0'`;

/** Raise this when the format's rules change, so that files which were read under the old rules are read again. */
const FORMAT_VERSION = 2;

/** Notified when a scan has been stored, or jobs have been deleted. */
const CRON_TOPIC = 'cronjobs';

/** A job acts with the rights of keyless use, in its own org. */
function schedulerIn(org_id: string): Caller {
  return { org_id, key_id: 'cron', scopes: ['terminals:write'], secrets: [], allow: null, expires_at: null };
}

export function jobsOf(db: Database, { org_id, name }: WorkspacePlace) {
  return db
    .selectFrom('cronjobs')
    .selectAll()
    .where('org_id', '=', org_id)
    .where('workspace', '=', name)
    .orderBy('file');
}

/** A fingerprint of cronjobs/ and its known files. Reading them takes a helper box, which starts only when this changes. */
async function fingerprintOf({ root }: WorkspacePlace, known: { file: string }[]): Promise<string | null> {
  const paths = ['', ...known.map(({ file }) => file)].map((file) => join(root, CRONJOBS, file));
  const stats = await Promise.all(paths.map((path) => lstat(path, { bigint: true }).catch(() => undefined)));
  const stamps = stats.map((each) => `${each?.ino} ${each?.size} ${each?.ctimeNs}`);
  return stats[0] ? sha256([FORMAT_VERSION, ...stamps].join()) : null;
}

async function readJobs(client: BoxClient, place: WorkspacePlace, now: number): Promise<CronjobRow[]> {
  const { org_id, name: workspace } = place;
  const folder = join(place.root, CRONJOBS);
  const listed = [...(await runScript(client, `list ${folder}`, LIST, folder)).matchAll(/(.) (\d+) ([^\0]+)\0/g)];
  listed.sort(([, , , a = ''], [, , , b = '']) => (a < b ? -1 : 1));
  const rows: CronjobRow[] = [];
  for (const [, kind, size, file = ''] of listed.slice(0, LIMITS.cronjobs + 1)) {
    const row = { org_id, workspace, file, job: null, error: null, next_at: null, last_at: null };
    const refusal =
      (rows.length === LIMITS.cronjobs && `A workspace can have ${LIMITS.cronjobs} jobs. The rest are not read.`) ||
      (kind !== 'f' && 'It is a link or a special file.') ||
      (Number(size) > LIMITS.taskBytes && `It is over ${formatSize(LIMITS.taskBytes)}.`);
    try {
      if (refusal) throw new SandpenError('invalid_request', refusal);
      const text = decodeText(await gather(client.read(join(folder, file), LIMITS.taskBytes)), 'It');
      const job = parseJob(text, place.root, now);
      rows.push({ ...row, job: JSON.stringify(job), next_at: nextTime(job, now) });
    } catch (error) {
      if (!(error instanceof SandpenError) || error.code === 'box_failed') throw error;
      // This throws if the helper box has gone, which is no fault of the file.
      if (!refusal) await client.stat('/');
      rows.push({ ...row, error: `${error.message} ${error.hint ?? ''}`.trim().slice(0, 500).replaceAll('\0', '') });
    }
  }
  return rows;
}

/** Brings a workspace's rows up to date with its files. A job that has not changed keeps its times. */
export async function scan(context: WorkspaceContext, place: WorkspacePlace): Promise<void> {
  const { db, clock, log } = context;
  const readMarks = async () => {
    const row = await readRow(db, place);
    const known = await jobsOf(db, place).execute();
    return { row, known, cron_mark: await fingerprintOf(place, known) };
  };
  const first = await readMarks();
  if (first.cron_mark === first.row.cron_mark) return;

  await context.exclusively(`cronjobs ${place.root}`, async (held) => {
    const { row, known, cron_mark } = await readMarks();
    if (cron_mark === row.cron_mark) return;
    const asker = { caller: schedulerIn(place.org_id), signal: held };
    await using helper = await openHelper(context, asker, [folderOf(place, true)]);
    const found = await readJobs(helper.client, place, clock.now());
    const isSame = (a: CronjobRow) => (b: CronjobRow) =>
      a.file === b.file && a.job === b.job && (a.job !== null || a.error === b.error);

    await db.transaction().execute(async (trx) => {
      const ours = trx.deleteFrom('cronjobs').where('org_id', '=', place.org_id).where('workspace', '=', place.name);
      for (const old of known) if (!found.some(isSame(old))) await ours.where('file', '=', old.file).execute();
      for (const fresh of found.filter((each) => !known.some(isSame(each)))) {
        if (fresh.error)
          log.warn({ workspace: place.name, file: fresh.file, error: fresh.error }, 'a cron job is faulty');
        const insert = trx.insertInto('cronjobs').values(fresh);
        await insert.onConflict((conflict) => conflict.doNothing()).execute();
      }
      await writeRow(trx, row, { cron_mark });
      // Roll back if the lock was lost: its next holder may have stored a newer reading.
      held.throwIfAborted();
    });
    await context.notifier.notify(db, CRON_TOPIC);
  });
}

function terminalNameOf({ workspace, file }: CronjobRow): string {
  const name = `cron:${workspace}:${file}`;
  return /^[ -~]{1,100}$/.test(name) ? name : `cron:${workspace}:${sha256(file).slice(0, 12)}`;
}

export function createCronjobs(context: WorkspaceContext, terminals: Terminals) {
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
    } satisfies HandlersOf<typeof cronjobRoutes>,
    /** Records that a new cronjobs/ is empty, so that no helper box is started to read it. */
    async noteEmpty(place: WorkspacePlace) {
      await writeRow(db, await readRow(db, place), { cron_mark: await fingerprintOf(place, []) });
      await notifier.notify(db, CRON_TOPIC);
    },
    run() {
      loops = [
        repeat(context, 'looking for cron jobs', SCAN_MS, scanAll),
        notifier.loop('starting cron jobs', [CRON_TOPIC], fireDue),
      ];
    },
    /** Call once the server's signal has aborted. Returns when it has deleted its helper boxes. */
    async finish() {
      await Promise.all(loops);
      await Promise.all(firing.values());
    },
  };
}
