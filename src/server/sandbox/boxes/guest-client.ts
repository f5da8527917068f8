import type { Duplex } from 'node:stream';
import type { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { Channel } from '../../../protocol/channel.js';
import type { DataFrame } from '../../../protocol/frames.js';
import { type GuestOp, type GuestRequests, guestReplies } from '../../../protocol/guest.js';
import { RetryableError } from '../../platform/util/async.js';
import type { Driver } from '../../runtime/driver.js';

/** For a request that a healthy guest answers at once, even when its box is short of CPU. */
const ANSWER_MS = 60_000;

export interface Line {
  dial(): Promise<Duplex>;
  secret: string;
  /** Finds out why the guest is gone, or talks nonsense. */
  explainLoss(): Promise<Error>;
}

/** One request to a guest, and its answers. Nothing that the guest sends gets past here unchecked. */
export class GuestCall implements Disposable {
  readonly #channel: Channel;
  readonly #line: Line;
  readonly #signal: AbortSignal;

  constructor(channel: Channel, line: Line, signal: AbortSignal) {
    this.#channel = channel;
    this.#line = line;
    this.#signal = signal;
    const abort = () => channel.destroy();
    signal.addEventListener('abort', abort, { once: true });
    channel.onClose(() => signal.removeEventListener('abort', abort));
    if (signal.aborted) abort();
  }

  async expect<Schema extends z.ZodType>(schema: Schema): Promise<z.output<Schema>> {
    const step = await this.receive(schema).next();
    return step.done ? step.value : this.reject();
  }

  /** Yields data up to the next message, and returns that message. */
  async *receive<Schema extends z.ZodType>(schema: Schema): AsyncGenerator<DataFrame, z.output<Schema>> {
    let message: unknown;
    try {
      message = yield* this.#channel.data();
    } catch {
      return this.reject();
    }
    if (typeof message === 'object' && message !== null && 'error' in message) {
      const refusal = guestReplies.error.safeParse(message).data?.error ?? (await this.reject());
      throw new SandpenError(refusal.code, refusal.message, refusal.hint);
    }
    const reply = schema.safeParse(message);
    return reply.success ? reply.data : this.reject();
  }

  /** Sends all of `chunks`, unless the guest answers first. If `chunks` fails, the guest sees a cut and not an end. */
  async send<Schema extends z.ZodType>(chunks: AsyncIterable<Uint8Array>, schema: Schema): Promise<z.output<Schema>> {
    const reply = this.expect(schema);
    const sent = this.#pour(chunks).then(() => reply);
    return Promise.race([reply, sent]);
  }

  detach(): Duplex {
    const socket = this.#channel.detach();
    socket.write('\n');
    return socket;
  }

  acknowledge(): void {
    this.#channel.send({});
    this.#channel.end();
  }

  /** Gives up on this guest's answer. */
  async reject(): Promise<never> {
    this.#channel.destroy();
    this.#signal.throwIfAborted();
    throw await this.#line.explainLoss();
  }

  [Symbol.dispose](): void {
    this.#channel.destroy();
  }

  async #pour(chunks: AsyncIterable<Uint8Array>): Promise<void> {
    for await (const data of chunks) {
      try {
        await this.#channel.sendData({ kind: 'stdout', data });
      } catch {
        return; // The reply says why.
      }
    }
    this.#channel.send({});
  }
}

export class Guest {
  readonly #line: Line;

  constructor(line: Line) {
    this.#line = line;
  }

  async open<Op extends GuestOp>(op: Op, fields: GuestRequests[Op], signal: AbortSignal): Promise<GuestCall> {
    const { dial, explainLoss } = this.#line;
    // Nothing has been sent when a dial fails, so a second one is safe for every request.
    const socket = await dial()
      .catch(dial)
      .catch(async () => Promise.reject(await explainLoss()));
    const channel = new Channel(socket);
    channel.send({ ...fields, op, secret: this.#line.secret });
    return new GuestCall(channel, this.#line, signal);
  }

  async ask<Op extends GuestOp, Schema extends z.ZodType>(
    op: Op,
    fields: GuestRequests[Op],
    schema: Schema,
    signal: AbortSignal,
  ): Promise<z.output<Schema>> {
    using conversation = await this.open(op, fields, signal);
    return await withTimeout(conversation.expect(schema));
  }

  /** A connection to a TCP port on the box's loopback. */
  async connect(port: number, signal: AbortSignal): Promise<Duplex> {
    using conversation = await this.open('port.connect', { port }, signal);
    await withTimeout(conversation.expect(guestReplies.done));
    return conversation.detach();
  }
}

export function withTimeout<Answer>(answer: Promise<Answer>): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const hint = 'Restart it, keeping its files: sandpen box stop BOX && sandpen box wake BOX';
    const timer = setTimeout(() => reject(new SandpenError('timed_out', 'The box does not answer.', hint)), ANSWER_MS);
    answer.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** For a guest whose box has no row to consult: one that is nobody's yet, or is being changed. */
export function bareGuest(driver: Driver, instance: string, secret: string): Guest {
  const explainLoss = async () => new RetryableError('box_failed', "The box's guest has gone.");
  return new Guest({ dial: () => driver.runtime.dial(instance), secret, explainLoss });
}
