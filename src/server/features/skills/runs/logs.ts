import { LIMITS } from '../../../../api/limits.js';
import type { RunLogs } from '../../../../api/runs.js';
import type { Database, ExecRow } from '../../../platform/database/schema.js';
import type { RunRow } from '../../../platform/database/skill-tables.js';
import { GrowableBuffer } from '../../../platform/util/growable-buffer.js';
import type { SkillContext } from '../context.js';
import { findRun, type Logs, runTopic } from './rows.js';

export function execOf(db: Database, run: RunRow): Promise<ExecRow | undefined> {
  return db.selectFrom('execs').selectAll().where('id', '=', run.exec_id).executeTakeFirst();
}

/** Copies the end of a command's output, which is deleted with its box. */
export async function logsOf({ execs }: SkillContext, exec: ExecRow, signal: AbortSignal, from = 0): Promise<Logs> {
  const offset = Math.max(from, (exec.output_bytes ?? 0) - LIMITS.tailBytes);
  let total = offset;
  let kept = new GrowableBuffer();
  for await (const event of await execs.read(exec, { offset, follow: false, signal })) {
    if (event.type === 'end') break;
    if (event.type === 'gap') {
      total = event.offset + event.bytes;
      kept = new GrowableBuffer();
    } else {
      kept.add(event.data);
      total = event.offset + event.data.length;
    }
    if (kept.bytes.length >= LIMITS.tailBytes) break;
  }
  return { total, tail: kept.bytes };
}

/** The bytes at the end that start a character and do not finish it. */
function unfinished(bytes: Buffer): number {
  const [start] = /[\xc2-\xdf]$|[\xe0-\xef][\x80-\xbf]?$|[\xf0-\xf4][\x80-\xbf]{0,2}$/.exec(
    bytes.subarray(-3).toString('latin1'),
  ) ?? [''];
  return start.length;
}

/** Resolves once a whole character has been logged past `offset`, or the run has ended. It does not poll. */
export async function untilLogged(context: SkillContext, run: RunRow, offset: number, signal: AbortSignal) {
  const { db, execs, notifier } = context;
  const topics = [runTopic(run.id)];
  const hasEnded = async () => (await findRun(db, run.org_id, run.id)).ended_at !== null;
  const exec = await notifier.until(topics, async () => (await hasEnded()) || execOf(db, run), Boolean, { signal });
  if (typeof exec !== 'object') return;
  const logged = new GrowableBuffer();
  for await (const event of await execs.read(exec, { offset, follow: true, once: true, signal })) {
    if ('data' in event) logged.add(event.data);
    if (event.type === 'gap' || logged.bytes.length > unfinished(logged.bytes)) return;
  }
  await notifier.until(topics, hasEnded, Boolean, { signal });
}

export async function readLogs(
  context: SkillContext,
  asked: RunRow,
  offset: number,
  signal: AbortSignal,
): Promise<RunLogs> {
  const { db } = context;
  const exec = asked.ended_at === null ? await execOf(db, asked) : undefined;
  const live = exec && (await logsOf(context, exec, signal, offset));
  // That read races with the deletion of the box. If the run has ended meanwhile, its stored copy is used instead.
  const ended = (await findRun(db, asked.org_id, asked.id)).ended_at !== null;
  const logs = ended
    ? await db.selectFrom('run_logs').selectAll().where('run_id', '=', asked.id).executeTakeFirst()
    : live;
  if (!logs || logs.total <= offset) return { text: '', dropped: 0, next_offset: offset, ended };

  const start = logs.total - logs.tail.length;
  const bytes = Buffer.from(logs.tail).subarray(Math.max(0, offset - start));
  const held = ended ? 0 : unfinished(bytes);
  const text = bytes.toString('utf8', 0, bytes.length - held);
  return { text, dropped: Math.max(0, start - offset), next_offset: logs.total - held, ended };
}
