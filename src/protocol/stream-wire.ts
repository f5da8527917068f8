import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { Channel, type Wire, type WireListener } from './channel.js';

export type Recycler = Required<Pick<Wire, 'recycle'>>;

/** One of Node's sockets, as a channel needs it. */
export class StreamWire implements Wire {
  readonly #socket: Duplex & Partial<Pick<Socket, 'ref' | 'unref'> & Recycler>;
  #onData: WireListener['data'] = () => {};

  constructor(socket: Duplex) {
    this.#socket = socket;
  }

  get closed(): boolean {
    return this.#socket.destroyed;
  }

  get writable(): boolean {
    return this.#socket.writable;
  }

  get congested(): boolean {
    return this.#socket.writableNeedDrain;
  }

  /** The peer's end needs no listener: Node then ends this side too, until `release` allows a half-open socket. */
  listen({ data, drain, close }: WireListener): void {
    let failure: unknown;
    this.#onData = data;
    this.#socket.on('data', data).on('drain', drain).resume();
    this.#socket.on('close', () => close(failure));
    this.#socket.on('error', (error) => {
      failure = error;
    });
  }

  write(...parts: Uint8Array[]): void {
    this.#socket.cork();
    for (const part of parts) this.#socket.write(part);
    this.#socket.uncork();
  }

  recycle(memory: ArrayBufferLike): void {
    this.#socket.recycle?.(memory);
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  end(): void {
    this.#socket.end();
  }

  destroy(): void {
    this.#socket.destroy();
  }

  /** Whether the open socket keeps the process from exiting. */
  holdProcess(holds: boolean): void {
    if (holds) this.#socket.ref?.();
    else this.#socket.unref?.();
  }

  /** Gives the socket back, once its channel is detached. */
  release(): Duplex {
    this.#socket.allowHalfOpen = true;
    return this.#socket.off('data', this.#onData);
  }
}

export function channelOver(socket: Duplex): Channel<StreamWire> {
  return new Channel(new StreamWire(socket));
}
