import type { Duplex } from 'node:stream';
import type { z } from 'zod';
import { SandpenError } from '../../../api/errors.js';
import { KiB } from '../../../api/limits.js';
import type { Channel } from '../../../protocol/channel.js';
import type { DataFrame, Frame } from '../../../protocol/frames.js';
import {
  type GuestOp,
  type GuestRequests,
  guestReplies,
  OPERATIONS,
  type Operation,
  Ticket,
} from '../../../protocol/guest.js';
import { channelOver, type StreamWire } from '../../../protocol/stream-wire.js';
import { RetryableError } from '../../platform/util/async.js';
import type { Driver } from '../../runtime/driver.js';
import { KeptConnections } from './kept-connections.js';

/** For a request that a healthy guest answers at once, even when its box is short of CPU. */
const ANSWER_MS = 60_000;
const RESTART_HINT = 'Restart it, keeping its files: sandpen box stop BOX && sandpen box wake BOX';
const OLD_GUEST_HINT = `${RESTART_HINT} (first unpin its environment's bundle, if any)`;
const REMEMBERED_VERSIONS = 10_000;
/** After a reply with more data, either end of its connection may hold large buffers. So it is not kept. */
const MAX_KEPT_BYTES = 32 * KiB;

/** The protocol versions of guests, by secret, oldest first. Guests are untrusted, so none answers for its whole bundle. */
const versions = new Map<string, number>();
const kept = new KeptConnections();

/** An error that the guest sent, as opposed to one about a lost connection. */
class GuestRefusal extends SandpenError {}

export interface GuestTransport {
  dial(): Promise<Duplex>;
  /** New for each start of a box. */
  secret: string;
  /** Finds out why the guest has gone, or has broken the protocol. */
  explainLoss(): Promise<Error>;
}

type GuestChannel = Channel<StreamWire>;

interface Exchange {
  channel: GuestChannel;
  /** Sends the request again, on a new connection. Only a request that went on a kept one has this. */
  resend: (() => Promise<GuestChannel>) | undefined;
  /** Whether the guest expects a `{}`: the end of an upload, or the acknowledgement of a command's end. */
  owesEnd: boolean;
  /** The secret that the guest will take once it has answered. */
  nextSecret: string;
}

/** One request to a guest, and its answers. Nothing that the guest sends gets past here unchecked. */
export class GuestCall implements Disposable {
  readonly #exchange: Exchange;
  readonly #transport: GuestTransport;
  readonly #signal: AbortSignal;
  #ticket: number | undefined;
  #receivedBytes = 0;
  /** Once this is set, the connection is closed or is another's. */
  #over = false;

  constructor(exchange: Exchange, transport: GuestTransport, signal: AbortSignal) {
    this.#exchange = exchange;
    this.#transport = transport;
    this.#signal = signal;
    this.#follow(exchange.channel);
  }

  async expect<Schema extends z.ZodType>(schema: Schema): Promise<z.output<Schema>> {
    const frame = await this.#next();
    return frame.kind === 'message' ? this.#check(frame.message, schema) : this.reject();
  }

  /** Yields data up to the next message, and returns that message. `transient` data is valid only until the next is asked for. */
  async *receive<Schema extends z.ZodType>(
    schema: Schema,
    { transient = false } = {},
  ): AsyncGenerator<DataFrame, z.output<Schema>> {
    for (;;) {
      const frame = await this.#next();
      if (frame.kind === 'message') return this.#check(frame.message, schema);
      this.#receivedBytes += frame.data.length;
      yield frame;
      if (transient) this.#exchange.channel.recycle(frame);
    }
  }

  /** Sends all of `chunks`, unless the guest answers first. If `chunks` fails, no end of input is sent. */
  async send<Schema extends z.ZodType>(chunks: AsyncIterable<Uint8Array>, schema: Schema): Promise<z.output<Schema>> {
    const reply = this.expect(schema);
    const sent = this.#upload(chunks).then(() => reply);
    return Promise.race([reply, sent]);
  }

  detach(): Duplex {
    const socket = this.#exchange.channel.detach().release();
    socket.write('\n');
    return socket;
  }

  /** Tells the guest that a command's end is stored, so that it may forget the command. */
  acknowledge(): void {
    this.#sendEnd();
    if (!this.#over) this.#exchange.channel.end();
  }

  /** Gives up on this guest's answer. */
  async reject(): Promise<never> {
    this.#close();
    this.#signal.throwIfAborted();
    throw await this.#transport.explainLoss();
  }

  [Symbol.dispose](): void {
    this.#close();
  }

  readonly #close = (): void => {
    if (!this.#over) this.#exchange.channel.destroy();
    this.#over = true;
    this.#unfollow();
  };

  #follow(channel: GuestChannel): void {
    this.#exchange.channel = channel;
    channel.onClose = this.#unfollow;
    if (this.#over || this.#signal.aborted) channel.destroy();
    else this.#signal.addEventListener('abort', this.#close);
  }

  readonly #unfollow = (): void => this.#signal.removeEventListener('abort', this.#close);

  async #next(): Promise<Frame> {
    if (this.#over) return this.reject();
    const { channel, resend } = this.#exchange;
    this.#exchange.resend = undefined;
    try {
      return await channel.next();
    } catch {
      if (!resend || this.#over || this.#signal.aborted) return this.reject();
      channel.onClose = undefined;
      this.#follow(await resend());
      return this.#next();
    }
  }

  #check<Schema extends z.ZodType>(message: unknown, schema: Schema): z.output<Schema> | Promise<never> {
    if (typeof message !== 'object' || message === null) return this.reject();
    if ('error' in message) {
      const refusal = guestReplies.error.safeParse(message).data?.error;
      if (!refusal) return this.reject();
      throw new GuestRefusal(refusal.code, refusal.message, refusal.hint);
    }
    const { ticket, ...fields } = message as { ticket?: unknown };
    const reply = schema.safeParse(fields);
    if (!reply.success) return this.reject();
    if (ticket !== undefined) this.#ticket = Ticket.safeParse(ticket).data;
    this.#keepIfComplete();
    return reply.data;
  }

  #sendEnd(): void {
    if (this.#over) return;
    this.#exchange.channel.send({});
    this.#exchange.owesEnd = false;
    this.#keepIfComplete();
  }

  #keepIfComplete(): void {
    const { channel, owesEnd, nextSecret } = this.#exchange;
    if (this.#over || owesEnd || this.#ticket === undefined) return;
    this.#over = true;
    this.#unfollow();
    if (this.#receivedBytes > MAX_KEPT_BYTES) channel.destroy();
    else kept.keep(nextSecret, { channel, ticket: this.#ticket });
  }

  async #upload(chunks: AsyncIterable<Uint8Array>): Promise<void> {
    for await (const data of chunks) {
      try {
        await this.#exchange.channel.sendData({ kind: 'stdout', data });
      } catch {
        return; // The reply says why.
      }
    }
    this.#sendEnd();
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

  /** For work of several steps, which must not be begun with a guest that cannot end it. */
  async requireVersion(version: number, purpose: string, signal: AbortSignal): Promise<void> {
    if (version <= (await this.#version(signal))) return;
    throw new SandpenError('wrong_state', `This box's guest is too old for ${purpose}.`, OLD_GUEST_HINT);
  }

  async open<Op extends GuestOp>(op: Op, fields: GuestRequests[Op], signal: AbortSignal): Promise<GuestCall> {
    // An older guest refuses an operation that it lacks, but would ignore a field in silence.
    if (!(await this.supports(op, fields, signal))) {
      const message = `This box's guest is older than the server, and lacks an option of ${op} that was asked for.`;
      throw new SandpenError('wrong_state', message, OLD_GUEST_HINT);
    }
    const { secret } = this.#transport;
    const { upload }: Operation = OPERATIONS[op];
    // A kept connection may have died unnoticed, and an upload could not be sent again.
    const reused = upload ? undefined : kept.take(secret);
    const request = { ...fields, op, secret, keep: true, ticket: reused?.ticket };
    reused?.channel.send(request);
    const exchange = {
      channel: reused?.channel ?? (await this.#dialAndSend(request)),
      resend: reused && (() => this.#dialAndSend(request)),
      owesEnd: upload || op === 'exec.watch',
      nextSecret: 'host_secret' in fields ? fields.host_secret : secret,
    };
    return new GuestCall(exchange, this.#transport, signal);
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

  /** A connection to a TCP port on the box's loopback, or to another address as the box sees it. */
  async connect(to: number | GuestRequests['port.connect'], signal: AbortSignal): Promise<Duplex> {
    using call = await this.open('port.connect', typeof to === 'number' ? { port: to } : to, signal);
    await withTimeout(call.expect(guestReplies.done));
    return call.detach();
  }

  async #dialAndSend(request: object): Promise<GuestChannel> {
    const { dial, explainLoss } = this.#transport;
    // Nothing has been sent when a dial fails, so a second one is safe for every request.
    const socket = await dial()
      .catch(dial)
      .catch(async () => Promise.reject(await explainLoss()));
    const channel = channelOver(socket);
    channel.send(request);
    return channel;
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
