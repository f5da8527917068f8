import type { Page } from '../api/fields.js';
import type { Input } from '../api/routes.js';
import type { Session as SessionInfo } from '../api/sessions.js';
import { Holder } from './holder.js';
import { Session } from './session.js';
import type { Abortable, Transport } from './transport.js';

export type ConnectOptions = Abortable & Input<'POST /v1/sessions', 'body'>;

export interface Sessions {
  /** Reattaches to the org's live session of that client id, or else creates one. */
  connect(options: ConnectOptions): Promise<Session>;
  get(id: string, options?: Abortable): Promise<Session>;
  list(options?: Abortable & Input<'GET /v1/sessions', 'query'>): Promise<Page<SessionInfo>>;
  /** A session's commands and files, with no request to look it up first. */
  at(id: string): Holder;
}

export function createSessions(transport: Transport, profileIdleTimeout: number | undefined): Sessions {
  return {
    async connect({ signal, idle_timeout = profileIdleTimeout, ...body }) {
      return new Session(
        transport,
        await transport.call('POST /v1/sessions', { body: { ...body, idle_timeout }, signal }),
      );
    },
    async get(id, { signal } = {}) {
      return new Session(transport, await transport.call('GET /v1/sessions/{id}', { params: { id }, signal }));
    },
    list: ({ signal, ...query } = {}) => transport.call('GET /v1/sessions', { query, signal }),
    at: (id) => new Holder(transport, { holder: 'sessions', id }),
  };
}
