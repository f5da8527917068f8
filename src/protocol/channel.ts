import { concat, type DataFrame, encodeFrame, encodeMessage, type Frame, FrameDecoder, frameHeader } from './frames.js';

/** Smaller frames are copied into one write, since each write wakes the peer. */
const BATCH_BYTES = 32 * 1024;

export interface WireListener {
  data(chunk: Uint8Array): void;
  drain(): void;
  /** The peer will send no more. */
  end(): void;
  close(error?: unknown): void;
}

/** What a channel needs of a socket. The server's are Node's, and the guest's are Bun's. */
export interface Wire {
  readonly closed: boolean;
  readonly writable: boolean;
  /** Whether a writer should wait for `drain`. */
  readonly congested: boolean;
  listen(listener: WireListener): void;
  write(...parts: Uint8Array[]): void;
  /** Takes back the memory of a chunk that it has delivered, and may read into it again. */
  recycle?(memory: ArrayBufferLike): void;
  pause(): void;
  resume(): void;
  /** Sends what is queued, and then an end. Reading goes on. */
  end(): void;
  destroy(): void;
}

class ChannelClosed extends Error {
  constructor(cause?: unknown) {
    super('The connection closed early.', { cause });
  }
}

/** Frames over a socket, with back-pressure both ways. It serves one reader and one writer at a time. */
export class Channel<Over extends Wire = Wire> {
  readonly wire: Over;
  readonly #decoder = new FrameDecoder();
  readonly #received: Frame[] = [];
  #batch: Uint8Array[] = [];
  #batchBytes = 0;
  #failure: unknown;
  #paused = false;
  #ended = false;
  #detached = false;
  #wakeReader: (() => void) | undefined;
  #wakeWriter: (() => void) | undefined;
  /** Told when the connection closes. Whoever uses the channel now sets it, and so replaces the last user's. */
  onClose: (() => void) | undefined;
  /** While this is set, the peer has no reason to send, and a byte from it closes the connection. */
  idle = false;

  constructor(wire: Over) {
    this.wire = wire;
    wire.listen({
      data: (chunk) => this.#receive(chunk),
      drain: () => this.#wakeWriter?.(),
      end: () => wire.end(),
      close: (error) => {
        this.#failure ??= error;
        this.#wakeReader?.();
        this.#wakeWriter?.();
        this.onClose?.();
      },
    });
  }

  get closed(): boolean {
    return this.wire.closed;
  }

  /** Whether it is open both ways, with nothing unread. */
  get reusable(): boolean {
    return this.wire.writable && this.#received.length === 0;
  }

  untilClosed(): Promise<void> {
    return new Promise((resolve) => {
      this.onClose = resolve;
      if (this.closed) resolve();
    });
  }

  async next(): Promise<Frame> {
    for (;;) {
      const frame = this.#received.shift();
      if (this.#received.length === 0) this.#setPaused(false);
      if (frame) return frame;
      if (this.#received.length > 0) continue;
      if (this.closed) throw new ChannelClosed(this.#failure);
      await new Promise<void>((resolve) => {
        this.#wakeReader = resolve;
      });
    }
  }

  /** Call it once for a frame, when neither its data nor an earlier frame's is in use. Later data may then take that memory. */
  recycle({ data: { buffer } }: DataFrame): void {
    const isShared = this.#received.some((frame) => frame.kind !== 'message' && frame.data.buffer === buffer);
    if (!isShared) this.wire.recycle?.(buffer);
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
    for (let frame = await this.next(); frame.kind !== 'message'; frame = await this.next()) yield frame.data;
  }

  send(message: object): void {
    if (!this.#detached && this.wire.writable) this.#queue(encodeMessage(message));
  }

  /** Resolves once there is room to send more. In the guest, `data` may then be overwritten. */
  async sendData({ kind, data }: DataFrame): Promise<void> {
    if (!this.wire.writable) throw new ChannelClosed(this.#failure);
    if (data.length < BATCH_BYTES) this.#queue(encodeFrame(kind, data));
    else this.wire.write(this.#takeBatch(frameHeader(kind, data.length)), data);
    if (this.wire.congested) await this.drained();
  }

  /** Resolves once there is room to send more, or the connection has closed. */
  async drained(): Promise<void> {
    if (!this.wire.congested || this.closed) return;
    await new Promise<void>((resolve) => {
      this.#wakeWriter = resolve;
    });
  }

  /** Sends what is queued now. Otherwise it leaves at the end of this tick. */
  readonly flush = (): void => {
    if (this.#batch.length > 0 && this.wire.writable) this.wire.write(this.#takeBatch());
  };

  /** Sends what is queued, and discards what the peer still sends: a reset could make it lose our last message. */
  end(): void {
    if (this.#detached) return;
    this.flush();
    this.#ended = true;
    this.#setPaused(false);
    this.wire.end();
  }

  /** Hands the socket over, paused, for another protocol. The peer must not be sending just now. */
  detach(): Over {
    this.flush();
    this.#detached = true;
    this.#setPaused(true);
    return this.wire;
  }

  destroy(cause?: unknown): void {
    this.#failure ??= cause;
    if (this.#detached) return;
    this.flush();
    this.wire.destroy();
  }

  #queue(frame: Uint8Array): void {
    if (this.#batch.push(frame) === 1) process.nextTick(this.flush);
    this.#batchBytes += frame.length;
    if (this.#batchBytes >= BATCH_BYTES) this.flush();
  }

  #takeBatch(last?: Uint8Array): Uint8Array {
    const parts = this.#batch;
    this.#batch = [];
    this.#batchBytes = 0;
    if (last) parts.push(last);
    return parts.length === 1 && parts[0] ? parts[0] : concat(parts);
  }

  #setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.wire.pause();
    else this.wire.resume();
  }

  #receive(chunk: Uint8Array): void {
    if (this.#ended) return;
    if (this.#received.length > 0) this.#setPaused(true);
    try {
      if (this.idle) throw new Error('The peer sent bytes between two requests.');
      this.#decoder.push(chunk, this.#received);
    } catch (error) {
      this.destroy(error);
    }
    this.#wakeReader?.();
  }
}
