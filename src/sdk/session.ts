import { SandpenError } from '../api/errors.js';
import type { Page } from '../api/fields.js';
import type { Input } from '../api/routes.js';
import type { SessionEvent, Session as SessionInfo } from '../api/sessions.js';
import { canReach, hasEnded, type SessionState } from '../api/states.js';
import { Holder } from './holder.js';
import { parseLines } from './lines.js';
import type { Abortable, Transport } from './transport.js';

/** Node fires a timer of over 24 days at once. */
const LONGEST_WAIT_MS = 86_400_000;

type Change = `POST /v1/sessions/{id}/${'keepalive' | 'pause' | 'resume' | 'cancel'}`;

/** A box that an agent finds again by its client id, with a log of events. */
export class Session extends Holder {
  /** The session as this handle last saw it. After `connect`, `created` says whether it is new. */
  info: SessionInfo & { created?: boolean };
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport, info: Session['info']) {
    super(transport, { holder: 'sessions', id: info.id });
    this.info = info;
    this.#transport = transport;
  }

  get id(): string {
    return this.info.id;
  }

  get state(): SessionState {
    return this.info.state;
  }

  refresh(options?: Abortable): Promise<this> {
    return this.#update('GET /v1/sessions/{id}', options);
  }

  /** Starts the idle timeout again. */
  keepalive(options?: Abortable): Promise<this> {
    return this.#update('POST /v1/sessions/{id}/keepalive', options);
  }

  pause(options?: Abortable): Promise<this> {
    return this.#update('POST /v1/sessions/{id}/pause', options);
  }

  resume(options?: Abortable): Promise<this> {
    return this.#update('POST /v1/sessions/{id}/resume', options);
  }

  /** Commands get SIGTERM, and SIGKILL after `grace` seconds. The box is deleted, unless `connect` had `keep`. */
  async stop({ grace, signal }: Abortable & { grace?: number } = {}): Promise<this> {
    this.info = await this.#transport.call('POST /v1/sessions/{id}/stop', {
      params: { id: this.id },
      body: { grace },
      signal,
    });
    return this;
  }

  cancel(options?: Abortable): Promise<this> {
    return this.#update('POST /v1/sessions/{id}/cancel', options);
  }

  /** Throws as soon as the state can no longer come, or after `timeout` seconds. */
  async waitFor(
    state: SessionState,
    { timeout = Infinity, signal }: Abortable & { timeout?: number } = {},
  ): Promise<this> {
    const deadline = performance.now() + timeout * 1000;
    while ((await this.refresh({ signal })).state !== state) {
      const now = `The session ${this.id} is ${this.state}`;
      if (!canReach(this.state, state)) {
        const hint = hasEnded(this.state)
          ? 'Start a new one: sandpen session connect --client-id ID'
          : 'It is past that state.';
        throw new SandpenError(
          'wrong_state',
          `${now}, and can no longer be ${state}. ${this.info.reason ?? ''}`.trim(),
          hint,
        );
      }
      if (performance.now() >= deadline) {
        const hint = this.state === 'paused' ? 'Resume it: sandpen session resume' : undefined;
        throw new SandpenError('timed_out', `${now}, and was not ${state} within ${timeout} s.`, hint);
      }
      await this.#waitForChange(deadline - performance.now(), signal);
    }
    return this;
  }

  /** Each event after `after`, once and in order. With `follow`, it goes on until the session ends. */
  events({
    after = 0,
    follow = false,
    signal,
  }: Abortable & { after?: number; follow?: boolean } = {}): AsyncGenerator<SessionEvent> {
    const parts = { params: { id: this.id }, query: { after, follow }, signal };
    return this.#transport.resume(
      async (retrying) =>
        decode(await this.#transport.open('GET /v1/sessions/{id}/events', parts, retrying), parts.query),
      signal,
    );
  }

  toJSON(): SessionInfo {
    return this.info;
  }

  /** Resolves when the state has changed since `info` was read, or after `ms`. */
  async #waitForChange(ms: number, given: AbortSignal | undefined): Promise<void> {
    const timeout = AbortSignal.timeout(Math.ceil(Math.min(Math.max(ms, 0), LONGEST_WAIT_MS)));
    const signal = given ? AbortSignal.any([given, timeout]) : timeout;
    try {
      for await (const event of this.events({ after: this.info.last_seq, follow: true, signal }))
        if (event.state) return;
    } catch (error) {
      if (!timeout.aborted) throw error;
    }
  }

  async #update(key: 'GET /v1/sessions/{id}' | Change, options?: Abortable): Promise<this> {
    this.info = await this.#transport.call(key, { params: { id: this.id }, signal: options?.signal });
    return this;
  }
}

/** Moves `cursor` along, so that the next attempt starts where this one broke. */
async function* decode(chunks: AsyncIterable<Uint8Array>, cursor: { after: number }): AsyncGenerator<SessionEvent> {
  for await (const event of parseLines<SessionEvent>(chunks)) {
    cursor.after = event.seq;
    yield event;
  }
}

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
