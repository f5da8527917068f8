import type { DataFrame } from '../../../protocol/frames.js';
import { prepare } from '../../platform/database/prepared.js';
import type { BoxRow, Database, ExecRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import type { CountOutput } from './kept-output.js';
import { EXPLANATIONS, readExec, runningExecs } from './rows.js';
import { sizeOfTail, storeTail } from './tails.js';

export type End = Pick<ExecRow, 'state' | 'reason' | 'message'> & Partial<Pick<ExecRow, 'exit_code' | 'output_bytes'>>;

/** The first end that is stored stands. Returns the row as it then is. */
export type StoreEnd = (trx: Database, id: string, end: End, tail?: DataFrame[]) => Promise<ExecRow>;

const endExec = prepare((db, { id, ...end }: End & Pick<ExecRow, 'id' | 'ended_at'>) =>
  db
    .updateTable('execs')
    .set({ ...end, spec: null })
    .where('id', '=', id)
    .where('ended_at', 'is', null)
    .returningAll(),
);

export function createStoreEnd({ bus, clock }: Pick<Platform, 'bus' | 'clock'>, countOutput: CountOutput): StoreEnd {
  return async (trx, id, end, tail = []) => {
    const exec = await endExec.first(trx, { ...end, id, ended_at: clock.now() });
    if (!exec) return readExec(trx, id);
    // With no tail here, one may have been stored when the box was paused.
    const bytes = (await storeTail(trx, id, tail)) || (exec.output_bytes && (await sizeOfTail(trx, id)));
    if (bytes) await countOutput(trx, { org_id: exec.org_id, exec_id: id, bytes });
    await bus.announce(trx, 'exec.ended', { exec });
    return exec;
  };
}

/** No command outlives its box's processes, and only a session's output outlives the box. */
export async function followBox(storeEnd: StoreEnd, trx: Database, box: BoxRow): Promise<void> {
  const gone = box.deleted_at === null ? box.state : 'deleted';
  if (gone !== 'deleted' && gone !== 'stopped' && gone !== 'failed') return;
  const reason = `box_${gone}` as const;
  const message = [EXPLANATIONS[reason], gone !== 'deleted' && box.error].filter(Boolean).join(' ');
  for (const { id } of await runningExecs(trx).where('box_id', '=', box.id).execute()) {
    await storeEnd(trx, id, { state: 'failed', reason, message });
  }
  if (gone !== 'deleted') return;
  const unreachable = trx.selectFrom('execs').select('id').where('box_id', '=', box.id).where('session_id', 'is', null);
  await trx.deleteFrom('exec_tails').where('exec_id', 'in', unreachable).execute();
}
