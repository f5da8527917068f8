import { SandpenError } from '../api/errors.js';
import type { SessionEvent, Session as SessionInfo } from '../api/sessions.js';
import { canReach, hasEnded, type SessionState } from '../api/states.js';
import { Holder } from './holder.js';
import { sleep } from './sleep.js';
import type { Abortable, Transport } from './transport.js';

const POLL_MS = 100;

type Change = `POST /v1/sessions/{id}/${'keepalive' | 'pause' | 'resume' | 'cancel'}`;

/** An agent's durable hold on a box. */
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
      await sleep(POLL_MS, signal);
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

  async #update(key: 'GET /v1/sessions/{id}' | Change, options?: Abortable): Promise<this> {
    this.info = await this.#transport.call(key, { params: { id: this.id }, signal: options?.signal });
    return this;
  }
}

/** Moves `cursor` along, so that the next attempt starts where this one broke. */
async function* decode(chunks: AsyncIterable<Uint8Array>, cursor: { after: number }): AsyncGenerator<SessionEvent> {
  const decoder = new TextDecoder();
  let rest = '';
  for await (const chunk of chunks) {
    const lines = `${rest}${decoder.decode(chunk, { stream: true })}`.split('\n');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const event: SessionEvent = JSON.parse(line);
      cursor.after = event.seq;
      yield event;
    }
  }
}
