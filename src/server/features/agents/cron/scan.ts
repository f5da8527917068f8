import { lstat } from 'node:fs/promises';
import { join } from 'node:path';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import { decodeText } from '../../../../protocol/text.js';
import type { Caller } from '../../../platform/calls.js';
import type { Database } from '../../../platform/database/schema.js';
import type { CronjobRow } from '../../../platform/database/terminal-tables.js';
import { gather } from '../../../platform/util/growable-buffer.js';
import { sha256 } from '../../../platform/util/ids.js';
import type { BoxClient } from '../../../sandbox/execs/box-client.js';
import type { WorkspaceContext } from '../workspaces/context.js';
import { openHelper, runScript } from '../workspaces/helper.js';
import { folderOf, type WorkspacePlace } from '../workspaces/places.js';
import { readRow, writeRow } from '../workspaces/rows.js';
import { CRONJOBS } from '../workspaces/starters.js';
import { nextTime, parseJob } from './format.js';

/** Hidden files, old copies and a README are no jobs. */
const LIST = `[ -d "$1" ] && [ ! -L "$1" ] || exit 0
find "$1" -mindepth 1 -maxdepth 1 ! -type d ! -name '[.#]*' ! -name '*~' ! -iname 'readme*' \\
  ! -name '*.bak' ! -name '*.orig' ! -name '*.disabled' -printf '%y %s %f\\0'`;

/** Raise this when the format's rules change, so that files which were read under the old rules are read again. */
const FORMAT_VERSION = 2;

/** Notified when a scan has been stored, or jobs have been deleted. */
export const CRON_TOPIC = 'cronjobs';

/** A job acts with the rights of keyless use, in its own org. */
export function schedulerIn(org_id: string): Caller {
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
export async function fingerprintOf({ root }: WorkspacePlace, known: { file: string }[]): Promise<string | null> {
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
    const requester = { caller: schedulerIn(place.org_id), signal: held };
    await using helper = await openHelper(context, requester, [folderOf(place, true)]);
    const found = await readJobs(helper.bench, place, clock.now());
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
