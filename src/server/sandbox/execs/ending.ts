import type { DataFrame } from '../../../protocol/frames.js';
import type { BoxRow, Database, ExecRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { EXPLANATIONS, readExec, runningExecs } from './rows.js';
import { storeTail } from './tails.js';

export type End = Pick<ExecRow, 'state' | 'reason' | 'message'> & Partial<Pick<ExecRow, 'exit_code' | 'output_bytes'>>;

/** The first end that is stored stands. Returns the row as it then is. */
export async function storeEnd(
  { bus, clock }: Platform,
  trx: Database,
  id: string,
  end: End,
  tail: DataFrame[] = [],
): Promise<ExecRow> {
  const exec = await trx
    .updateTable('execs')
    .set({ ...end, spec: null, ended_at: clock.now() })
    .where('id', '=', id)
    .where('ended_at', 'is', null)
    .returningAll()
    .executeTakeFirst();
  if (!exec) return readExec(trx, id);
  await storeTail(trx, id, tail);
  await bus.announce(trx, 'exec.ended', { exec });
  return exec;
}

/** No command outlives its box's processes, and only a session's output outlives the box. */
export async function followBox(platform: Platform, trx: Database, box: BoxRow): Promise<void> {
  const gone = box.deleted_at === null ? box.state : 'deleted';
  if (gone !== 'deleted' && gone !== 'stopped' && gone !== 'failed') return;
  const reason = `box_${gone}` as const;
  const message = [EXPLANATIONS[reason], gone !== 'deleted' && box.error].filter(Boolean).join(' ');
  for (const { id } of await runningExecs(trx).where('box_id', '=', box.id).execute()) {
    await storeEnd(platform, trx, id, { state: 'failed', reason, message });
  }
  if (gone !== 'deleted') return;
  const unreachable = trx.selectFrom('execs').select('id').where('box_id', '=', box.id).where('session_id', 'is', null);
  await trx.deleteFrom('exec_tails').where('exec_id', 'in', unreachable).execute();
}
