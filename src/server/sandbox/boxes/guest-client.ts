import type { Duplex } from 'node:stream';
import type { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { Channel } from '../../../protocol/channel.js';
import type { DataFrame } from '../../../protocol/frames.js';
import { type GuestOp, type GuestRequests, guestReplies, OPERATIONS, type Operation } from '../../../protocol/guest.js';
import { RetryableError } from '../../platform/util/async.js';
import type { Driver } from '../../runtime/driver.js';

/** For a request that a healthy guest answers at once, even when its box is short of CPU. */
const ANSWER_MS = 60_000;
const RESTART_HINT = 'Restart it, keeping its files: sandpen box stop BOX && sandpen box wake BOX';
const REMEMBERED_VERSIONS = 10_000;

/** The protocol versions of guests, by secret, oldest first. Guests are untrusted, so none answers for its whole bundle. */
const versions = new Map<string, number>();

/** An error that the guest sent, as opposed to one about a lost connection. */
class GuestRefusal extends SandpenError {}

export interface GuestTransport {
  dial(): Promise<Duplex>;
  /** New for each start of a box. */
  secret: string;
  /** Finds out why the guest has gone, or has broken the protocol. */
  explainLoss(): Promise<Error>;
}

/** One request to a guest, and its answers. Nothing that the guest sends gets past here unchecked. */
export class GuestCall implements Disposable {
  readonly #channel: Channel;
  readonly #transport: GuestTransport;
  readonly #signal: AbortSignal;

  constructor(channel: Channel, transport: GuestTransport, signal: AbortSignal) {
    this.#channel = channel;
    this.#transport = transport;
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
      throw new GuestRefusal(refusal.code, refusal.message, refusal.hint);
    }
    const reply = schema.safeParse(message);
    return reply.success ? reply.data : this.reject();
  }

  /** Sends all of `chunks`, unless the guest answers first. If `chunks` fails, the guest sees a cut and not an end. */
  async send<Schema extends z.ZodType>(chunks: AsyncIterable<Uint8Array>, schema: Schema): Promise<z.output<Schema>> {
    const reply = this.expect(schema);
    const sent = this.#upload(chunks).then(() => reply);
    return Promise.race([reply, sent]);
  }

  detach(): Duplex {
    const socket = this.#channel.detach();
    socket.write('\n');
    return socket;
  }

  /** Tells the guest that a command's end is stored, so that it may forget the command. */
  acknowledge(): void {
    this.#channel.send({});
    this.#channel.end();
  }

  /** Gives up on this guest's answer. */
  async reject(): Promise<never> {
    this.#channel.destroy();
    this.#signal.throwIfAborted();
    throw await this.#transport.explainLoss();
  }

  [Symbol.dispose](): void {
    this.#channel.destroy();
  }

  async #upload(chunks: AsyncIterable<Uint8Array>): Promise<void> {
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
  readonly #transport: GuestTransport;

  constructor(transport: GuestTransport) {
    this.#transport = transport;
  }

  /** Whether this guest knows every field of the request. Only a field newer than version 1 costs a `hello`. */
  async supports<Op extends GuestOp>(op: Op, fields: GuestRequests[Op], signal: AbortSignal): Promise<boolean> {
    const needed = versionNeeded(OPERATIONS[op], fields);
    return needed === 1 || needed <= (await this.#version(signal));
  }

  async open<Op extends GuestOp>(op: Op, fields: GuestRequests[Op], signal: AbortSignal): Promise<GuestCall> {
    // An older guest refuses an operation that it lacks, but would ignore a field in silence.
    if (!(await this.supports(op, fields, signal))) {
      const message = `This box's guest is older than the server, and lacks an option of ${op} that was asked for.`;
      throw new SandpenError('wrong_state', message, `${RESTART_HINT} (first unpin its environment's bundle, if any)`);
    }
    const { dial, explainLoss } = this.#transport;
    // Nothing has been sent when a dial fails, so a second one is safe for every request.
    const socket = await dial()
      .catch(dial)
      .catch(async () => Promise.reject(await explainLoss()));
    const channel = new Channel(socket);
    channel.send({ ...fields, op, secret: this.#transport.secret });
    return new GuestCall(channel, this.#transport, signal);
  }

  async ask<Op extends GuestOp, Schema extends z.ZodType>(
    op: Op,
    fields: GuestRequests[Op],
    schema: Schema,
    signal: AbortSignal,
  ): Promise<z.output<Schema>> {
    using call = await this.open(op, fields, signal);
    return await withTimeout(call.expect(schema));
  }

  /** A connection to a TCP port on the box's loopback. */
  async connect(port: number, signal: AbortSignal): Promise<Duplex> {
    using call = await this.open('port.connect', { port }, signal);
    await withTimeout(call.expect(guestReplies.done));
    return call.detach();
  }

  async #version(signal: AbortSignal): Promise<number> {
    const { secret } = this.#transport;
    const known = versions.get(secret);
    if (known) return known;
    const { version } = await this.ask('hello', {}, guestReplies.hello, signal).catch((error) => {
      // Version 1 has no `hello`, and refuses it as an unknown operation.
      if (error instanceof GuestRefusal) return { version: 1 };
      throw error;
    });
    const [oldest = ''] = versions.set(secret, version).keys();
    if (versions.size > REMEMBERED_VERSIONS) versions.delete(oldest);
    return version;
  }
}

/** A field that is absent or false asks for nothing, so every version honours it. */
function versionNeeded({ fieldsSince = {} }: Operation, fields: object): number {
  const valueAt = (path: string) => path.split('.').reduce<unknown>((value, name) => Object(value)[name], fields);
  const used = Object.entries(fieldsSince).filter(([path]) => (valueAt(path) ?? false) !== false);
  return Math.max(1, ...used.map(([, version]) => version));
}

export function withTimeout<Answer>(answer: Promise<Answer>): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const expire = () => reject(new SandpenError('timed_out', 'The box does not answer.', RESTART_HINT));
    const timer = setTimeout(expire, ANSWER_MS);
    answer.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** A client that never reads or changes the box's row: for an instance of the pool, or a box in mid-transition. */
export function bareGuest(driver: Driver, instance: string, secret: string): Guest {
  const explainLoss = async () => new RetryableError('box_failed', "The box's guest has gone.");
  return new Guest({ dial: () => driver.runtime.dial(instance), secret, explainLoss });
}
