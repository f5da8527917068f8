import type { Session, SessionEvent, sessionRoutes } from '../../../api/sessions.js';
import type { Call, HandlersOf } from '../../platform/calls.js';
import { fetchPage } from '../../platform/database/paging.js';
import type { SessionRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { readEvents } from './events.js';
import type { Sessions } from './index.js';
import { findSession, presentSession, wrongState } from './rows.js';

type Named = Pick<Call<'GET /v1/sessions/{id}'>, 'caller' | 'params'>;

async function* asLines(events: AsyncIterable<SessionEvent>): AsyncGenerator<string> {
  for await (const event of events) yield `${JSON.stringify(event)}\n`;
}

export function sessionHandlers(
  platform: Platform,
  boxes: Boxes,
  sessions: Sessions,
): HandlersOf<typeof sessionRoutes> {
  const { db } = platform;
  const find = ({ caller, params }: Named) => findSession(db, caller.org_id, params.id);
  const get = async (call: Named) => presentSession(await find(call));

  async function findLive(call: Named): Promise<SessionRow> {
    const session = await find(call);
    if (session.ended_at !== null || session.ending) throw wrongState(session);
    return session;
  }

  /** Asking for the state in which the session has already ended is no error, so that a retry is safe. */
  async function end(call: Named, state: 'completed' | 'cancelled', grace: number): Promise<Session> {
    const session = await find(call);
    if (session.ended_at !== null && session.state !== state) throw wrongState(session);
    return presentSession(await sessions.end(call.caller, session, { state, reason: null }, grace));
  }

  return {
    async 'POST /v1/sessions'({ caller, body, identify }) {
      const { id } = await identify('session');
      const session = await sessions.connect(caller, id, body);
      return { ...presentSession(session), created: session.id === id };
    },

    'GET /v1/sessions'({ caller: { org_id }, query }) {
      const { state, client_id } = query;
      const found = db
        .selectFrom('sessions')
        .selectAll()
        .where((row) => row.and({ org_id, state, client_id }));
      return fetchPage(found, query, presentSession);
    },

    'GET /v1/sessions/{id}': get,

    'GET /v1/sessions/{id}/events': async (call) => ({
      chunks: asLines(readEvents(platform, (await find(call)).id, call.query, call.signal)),
    }),

    async 'POST /v1/sessions/{id}/keepalive'(call) {
      await (await sessions.target(call.caller, call.params.id)).awake();
      return get(call);
    },

    async 'POST /v1/sessions/{id}/pause'(call) {
      const { state, box_id } = await findLive(call);
      if (state !== 'paused') await boxes.apply('pause', call.caller, box_id);
      return get(call);
    },

    async 'POST /v1/sessions/{id}/resume'(call) {
      await findLive(call);
      const { box_id } = await sessions.target(call.caller, call.params.id);
      await boxes.apply('wake', call.caller, box_id);
      await boxes.touch(db, box_id);
      return get(call);
    },

    'POST /v1/sessions/{id}/stop': (call) => end(call, 'completed', call.body.grace),
    'POST /v1/sessions/{id}/cancel': (call) => end(call, 'cancelled', 0),
  };
}
