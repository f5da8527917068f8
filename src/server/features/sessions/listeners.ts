import { SandpenError } from '../../../api/errors.js';
import { hasEnded } from '../../../api/states.js';
import type { Database, ExecRow, SessionRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { logEvent } from './log.js';
import { liveSessions, readSession, wrongState } from './rows.js';
import { type Step, stepAfter } from './states.js';

export async function recordStep(
  platform: Platform,
  trx: Database,
  session: SessionRow,
  { state, reason }: Step,
): Promise<void> {
  const ended_at = hasEnded(state) ? platform.clock.now() : null;
  await logEvent(platform, trx, session.id, { type: `session.${state}`, state, reason }, { state, reason, ended_at });
}

/** A session's state follows its box's, and its log follows its commands, in the same transactions. */
export function listen(platform: Platform): void {
  const { bus } = platform;

  async function chargeExec(trx: Database, session_id: string, exec: ExecRow): Promise<void> {
    const event = { type: 'exec.started', exec_id: exec.id, command: JSON.parse(exec.command) };
    const session = await logEvent(platform, trx, session_id, event);
    if (!session || session.ending) throw wrongState(session ?? (await readSession(trx, session_id)));
    if (session.max_execs !== null && session.exec_count >= session.max_execs) {
      const message = `The session is ${session.state}, but has used its budget of ${session.max_execs} commands (--max-execs).`;
      throw new SandpenError('budget_exhausted', message, 'Copy out what you need, then end it: sandpen session stop');
    }
    await countExecs(trx, session_id, 1);
  }

  bus.on('box.changed', async (trx, { box, cause }) => {
    const session = await liveSessions(trx).where('box_id', '=', box.id).executeTakeFirst();
    const step = session && stepAfter(session, box, cause);
    if (step) await recordStep(platform, trx, session, step);
  });

  bus.on('exec.started', async (trx, { exec }) => {
    if (exec.session_id) await chargeExec(trx, exec.session_id, exec);
  });

  bus.on('exec.ended', async (trx, { exec: { id, session_id, exit_code, reason, message } }) => {
    if (!session_id) return;
    await logEvent(platform, trx, session_id, { type: 'exec.ended', exec_id: id, exit_code, reason, message });
    if (reason === 'start_failed') await countExecs(trx, session_id, -1);
  });
}

async function countExecs(trx: Database, id: string, by: number): Promise<void> {
  await trx
    .updateTable('sessions')
    .set((row) => ({ exec_count: row('exec_count', '+', by) }))
    .where('id', '=', id)
    .execute();
}
