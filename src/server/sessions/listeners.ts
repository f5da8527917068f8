import { SandpenError } from '../../contract/errors.js';
import { hasEnded } from '../../contract/states.js';
import type { Base } from '../events/index.js';
import type { Database, ExecRow, SessionRow } from '../store/schema.js';
import { logEvent } from './log.js';
import { liveSessions, readSession, wrongState } from './rows.js';
import { type Step, stepAfter } from './states.js';

export async function enter(base: Base, trx: Database, session: SessionRow, { state, reason }: Step): Promise<void> {
  const ended_at = hasEnded(state) ? base.clock.now() : null;
  await logEvent(base, trx, session.id, { type: `session.${state}`, state, reason }, { state, reason, ended_at });
}

/** A session's state follows its box's, and its log follows its commands, in the same transactions. */
export function listen(base: Base): void {
  const { bus } = base;

  async function spend(trx: Database, session_id: string, exec: ExecRow): Promise<void> {
    const event = { type: 'exec.started', exec_id: exec.id, command: JSON.parse(exec.command) };
    const session = await logEvent(base, trx, session_id, event);
    if (!session || session.ending) throw wrongState(session ?? (await readSession(trx, session_id)));
    if (session.max_execs !== null && session.exec_count >= session.max_execs) {
      const message = `The session is ${session.state}, but has used its budget of ${session.max_execs} commands (--max-execs).`;
      throw new SandpenError('budget_exhausted', message, 'Copy out what you need, then end it: sandpen session stop');
    }
    await count(trx, session_id, 1);
  }

  bus.on('box.changed', async (trx, { box, cause }) => {
    const session = await liveSessions(trx).where('box_id', '=', box.id).executeTakeFirst();
    const step = session && stepAfter(session, box, cause);
    if (step) await enter(base, trx, session, step);
  });

  bus.on('exec.started', async (trx, { exec }) => {
    if (exec.session_id) await spend(trx, exec.session_id, exec);
  });

  bus.on('exec.ended', async (trx, { exec: { id, session_id, exit_code, reason, message } }) => {
    if (!session_id) return;
    await logEvent(base, trx, session_id, { type: 'exec.ended', exec_id: id, exit_code, reason, message });
    if (reason === 'start_failed') await count(trx, session_id, -1);
  });
}

async function count(trx: Database, id: string, by: number): Promise<void> {
  await trx
    .updateTable('sessions')
    .set((row) => ({ exec_count: row('exec_count', '+', by) }))
    .where('id', '=', id)
    .execute();
}
