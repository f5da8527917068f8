import type { Duplex } from 'node:stream';
import { type DataFrame, encodeMessage, type Frame, FrameDecoder, frameHeader } from './frames.js';

class ChannelClosed extends Error {
  constructor(cause?: unknown) {
    super('The connection closed early.', { cause });
  }
}

/** Frames over a socket, with back-pressure both ways. It serves one reader and one writer at a time. */
export class Channel {
  readonly #socket: Duplex;
  readonly #decoder = new FrameDecoder();
  readonly #received: Frame[] = [];
  #failure: unknown;
  #detached = false;
  #wakeReader: (() => void) | undefined;
  #wakeWriter: (() => void) | undefined;

  constructor(socket: Duplex) {
    this.#socket = socket;
    socket.on('data', this.#receive);
    socket.on('drain', () => this.#wakeWriter?.());
    socket.on('error', (error) => {
      this.#failure = error;
    });
    socket.on('close', () => {
      this.#wakeReader?.();
      this.#wakeWriter?.();
    });
  }

  get closed(): boolean {
    return this.#socket.destroyed;
  }

  onClose(listener: () => void): void {
    if (this.closed) listener();
    else this.#socket.once('close', listener);
  }

  async next(): Promise<Frame> {
    for (;;) {
      const frame = this.#received.shift();
      if (frame) return frame;
      if (this.closed) throw new ChannelClosed(this.#failure);
      this.#socket.resume();
      await new Promise<void>((resolve) => {
        this.#wakeReader = resolve;
      });
    }
  }

  /** Yields data up to the next message, and returns that message. */
  async *data(): AsyncGenerator<DataFrame, unknown> {
    for (;;) {
      const frame = await this.next();
      if (frame.kind === 'message') return frame.message;
      yield frame;
    }
  }

  /** The bytes of an upload. */
  async *bytes(): AsyncGenerator<Uint8Array> {
    for await (const { data } of this.data()) yield data;
  }

  send(message: object): void {
    if (!this.#detached && this.#socket.writable) this.#corked().write(encodeMessage(message));
  }

  async sendData({ kind, data }: DataFrame): Promise<void> {
    if (!this.#socket.writable) throw new ChannelClosed(this.#failure);
    this.#corked().write(frameHeader(kind, data.length));
    this.#socket.write(data);
    return this.drained();
  }

  /** Resolves once there is room to send more, or the connection has closed. */
  async drained(): Promise<void> {
    if (!this.#socket.writableNeedDrain) return;
    await new Promise<void>((resolve) => {
      this.#wakeWriter = resolve;
    });
  }

  /** Sends what is queued, and discards what the peer still sends: a reset could make it lose our last message. */
  end(): void {
    if (!this.#detached) this.#socket.off('data', this.#receive).resume().end();
  }

  /** Hands the socket over for another protocol. The peer must not be sending just now. */
  detach(): Duplex {
    this.#detached = true;
    this.#socket.allowHalfOpen = true;
    return this.#socket.off('data', this.#receive).pause();
  }

  destroy(cause?: unknown): void {
    this.#failure ??= cause;
    if (this.#detached) return;
    this.#socket.uncork();
    this.#socket.destroy();
  }

  /** Batches what is sent in one tick into one write, since each write wakes the peer. */
  #corked(): Duplex {
    if (this.#socket.writableCorked === 0) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    return this.#socket;
  }

  readonly #receive = (chunk: Uint8Array): void => {
    if (this.#received.length > 0) this.#socket.pause();
    try {
      for (const frame of this.#decoder.push(chunk)) this.#received.push(frame);
    } catch (error) {
      this.destroy(error);
    }
    this.#wakeReader?.();
  };
}
