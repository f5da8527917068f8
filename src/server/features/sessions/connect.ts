import { posix } from 'node:path';
import { messageOf } from '../../../api/errors.js';
import type { Connect } from '../../../api/sessions.js';
import { guestReplies } from '../../../protocol/guest.js';
import { WORKSPACE } from '../../../protocol/paths.js';
import type { Caller } from '../../platform/calls.js';
import { msOf } from '../../platform/core.js';
import type { BoxRow, Database, SessionRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { newId } from '../../platform/util/ids.js';
import { requireGrants } from '../../resources/auth/grants.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { readBox, settingsOf } from '../../sandbox/boxes/rows.js';
import { type Ending, EXPIRIES_TOPIC } from './ending.js';
import { logEvent } from './events.js';
import { liveSessions, readSession } from './rows.js';

/** Another connect with the same client id made its session first. */
class LostRace extends Error {}

/** Returns the client id's live session. If there is none, it makes one, with the given id. */
export type ConnectSession = (caller: Caller, id: string, asked: Connect) => Promise<SessionRow>;

export function createConnect(platform: Platform, boxes: Boxes, ending: Ending): ConnectSession {
  const { db, clock, audit, notifier, signal } = platform;

  async function record(trx: Database, caller: Caller, id: string, asked: Connect, box: BoxRow): Promise<void> {
    const { client_id, cwd = '.', keep, max_execs = null, max_duration } = asked;
    const session: SessionRow = {
      id,
      org_id: caller.org_id,
      client_id,
      box_id: box.id,
      state: 'pending',
      reason: null,
      cwd: posix.resolve(WORKSPACE, cwd),
      keep: keep ? 1 : 0,
      idle_timeout_ms: box.idle_timeout_ms ?? 0,
      exec_count: 0,
      max_execs,
      expires_at: max_duration ? clock.now() + msOf(max_duration) : null,
      ending: null,
      end_by: null,
      last_seq: 0,
      created_at: clock.now(),
      ended_at: null,
    };
    const insert = trx
      .insertInto('sessions')
      .values(session)
      .onConflict((conflict) => conflict.doNothing());
    if (!(await insert.returning('id').executeTakeFirst())) throw new LostRace();
    if (max_duration) await notifier.notify(trx, EXPIRIES_TOPIC);
    await logEvent(platform, trx, id, { type: 'session.created', state: 'pending', client_id, box_id: box.id });
    await audit(trx, caller, 'session.create', id, { client_id, box_id: box.id });
  }

  async function makeCwd({ cwd }: SessionRow, box: BoxRow): Promise<void> {
    if (cwd !== WORKSPACE) await boxes.guestOf(box).ask('file.mkdir', { path: cwd }, guestReplies.done, signal);
  }

  async function create(caller: Caller, id: string, asked: Connect): Promise<SessionRow> {
    const box = await boxes.create(caller, newId('box'), asked, (trx, row) => record(trx, caller, id, asked, row));
    const session = await readSession(db, id);
    try {
      await makeCwd(session, box);
    } catch (error) {
      await ending.end(caller, session, { state: 'failed', reason: messageOf(error) }, 0);
      await boxes.remove(caller, box);
      throw error;
    }
    return session;
  }

  async function reattach(caller: Caller, session: SessionRow, resume: boolean): Promise<SessionRow> {
    await requireGrants(platform, caller, settingsOf(await readBox(db, session.box_id)));
    // The server that made the session may have died before the clone was done.
    if (session.exec_count === 0) await boxes.events.provisioning.emit(session.box_id);
    await (resume ? boxes.apply('wake', caller, session.box_id) : boxes.settled(session.box_id));
    const box = await db.transaction().execute(async (trx) => {
      const running = await boxes.touch(trx, session.box_id);
      await logEvent(platform, trx, session.id, { type: 'session.reconnected' });
      await audit(trx, caller, 'session.reconnect', session.id);
      return running;
    });
    // The connect that made the session may have died before it made the working folder.
    if (box && session.exec_count === 0) await makeCwd(session, box);
    return readSession(db, session.id);
  }

  return async (caller, id, asked) => {
    for (;;) {
      const { org_id } = caller;
      const live = await liveSessions(db)
        .where((row) => row.and({ org_id, client_id: asked.client_id }))
        .executeTakeFirst();
      if (live?.ending) await ending.finish(caller, live);
      else if (live) return reattach(caller, live, asked.resume_paused ?? false);

      const ended = await db.selectFrom('sessions').selectAll().where('id', '=', id).executeTakeFirst();
      if (ended?.ended_at) return ended;
      try {
        return await create(caller, id, asked);
      } catch (error) {
        if (!(error instanceof LostRace)) throw error;
      }
    }
  };
}
