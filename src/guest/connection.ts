import type { Socket, SocketHandler, TLSOptions } from 'bun';
import type { Wire, WireListener } from '../protocol/channel.js';
import { noteBytes } from './heap.js';
import { growSendBuffer } from './libc.js';

/** Detects a server whose machine has died without closing its connections. */
const KEEP_ALIVE_MS = 15_000;
const BULK_SEND_BYTES = 512 * 1024;

export type Address = { unix: string } | { hostname: string; port: number; tls?: TLSOptions; reusePort?: boolean };

/** One of Bun's sockets, which buffer nothing. This adds a queue for writes, and holds events until someone listens. */
export class Connection implements Wire {
  readonly #socket: Socket<Connection>;
  readonly #isUnix: boolean;
  readonly #unsent: Uint8Array[] = [];
  readonly #early: ((listener: WireListener) => void)[] = [];
  #listener: WireListener | undefined;
  #ending: 'asked' | 'sent' | undefined;
  #peerEnded = false;
  #closed = false;

  /** Calls `accept` with each connection, once it can carry data. Throws if the address is taken. */
  static listen(address: Address, accept: (connection: Connection) => void): { port?: number; stop(): void } {
    const socket = Connection.#handlers(address, accept, () => {});
    // The branches differ only in the overload that they pick.
    if ('unix' in address) return Bun.listen({ ...address, allowHalfOpen: true, socket });
    return Bun.listen({ ...address, allowHalfOpen: true, socket });
  }

  static dial(address: Address): Promise<Connection> {
    return new Promise((resolve, reject) => {
      const socket = Connection.#handlers(address, resolve, reject);
      if ('unix' in address) Bun.connect({ ...address, allowHalfOpen: true, socket }).catch(reject);
      else Bun.connect({ ...address, allowHalfOpen: true, socket }).catch(reject);
    });
  }

  static #handlers(
    address: Address,
    ready: (connection: Connection) => void,
    failed: (error: unknown) => void,
  ): SocketHandler<Connection> {
    const hasTls = 'tls' in address;
    const mustVerify = hasTls && address.tls?.ca !== undefined;
    return {
      open(socket) {
        socket.data = new Connection(socket, 'unix' in address);
        if ('port' in address) socket.setNoDelay(true);
        if (hasTls) socket.setKeepAlive(true, KEEP_ALIVE_MS);
        else ready(socket.data);
      },
      ...(hasTls && {
        handshake(socket, succeeded, error) {
          if (succeeded && !(mustVerify && (error || !socket.authorized))) ready(socket.data);
          else socket.data.#close(error);
        },
      }),
      data({ data: connection }, chunk) {
        noteBytes(chunk.length);
        connection.#tell((listener) => listener.data(chunk));
      },
      drain: ({ data: connection }) => connection.#sendUnsent(),
      end: ({ data: connection }) => connection.#onPeerEnd(),
      error: ({ data: connection }, error) => connection.#close(error),
      close({ data: connection }, error) {
        if (connection) connection.#close(error);
        // This counts only before the connection was ready.
        if (hasTls) failed(error ?? new Error('The TLS handshake failed.'));
      },
    };
  }

  private constructor(socket: Socket<Connection>, isUnix: boolean) {
    this.#socket = socket;
    this.#isUnix = isUnix;
  }

  /** Bun's types lack it. */
  get fd(): number {
    return (this.#socket as Socket<Connection> & { fd: number }).fd;
  }

  get localAddress(): string {
    return this.#socket.localAddress;
  }

  get closed(): boolean {
    return this.#closed;
  }

  get writable(): boolean {
    return !this.#closed && !this.#ending;
  }

  /** While this is false, the kernel has all that was written, and the writer may reuse its buffers. */
  get congested(): boolean {
    return this.#unsent.length > 0;
  }

  listen(listener: WireListener): void {
    this.#listener = listener;
    for (const event of this.#early.splice(0)) this.#tell(event);
  }

  /** Holds events again, for the next listener. */
  release(): this {
    this.#listener = undefined;
    return this;
  }

  write(...parts: Uint8Array[]): void {
    if (!this.writable) return;
    for (const part of parts) noteBytes(part.length);
    const wasCongested = this.congested;
    this.#unsent.push(...parts);
    if (!wasCongested) this.#writeSome();
  }

  /** A Unix socket's usual buffer holds less than one large frame, so its two ends would take turns. TCP's grows by itself. */
  expectBulk(): void {
    if (this.#isUnix && !this.#closed) growSendBuffer(this.fd, BULK_SEND_BYTES);
  }

  pause(): void {
    if (!this.#closed) this.#socket.pause();
  }

  resume(): void {
    if (!this.#closed && !this.#peerEnded) this.#socket.resume();
  }

  end(): void {
    this.#ending ??= 'asked';
    this.#finishIfSent();
  }

  destroy(): void {
    this.#close(undefined);
  }

  #tell(event: (listener: WireListener) => void): void {
    if (this.#listener) event(this.#listener);
    else this.#early.push(event);
  }

  #writeSome(): void {
    for (let part = this.#unsent[0]; part && !this.#closed; part = this.#unsent[0]) {
      const written = part.length === 0 ? 0 : this.#socket.write(part);
      if (written < 0) this.#close(new Error('The connection is broken.'));
      else if (written === part.length) this.#unsent.shift();
      else {
        this.#unsent[0] = part.subarray(written);
        return;
      }
    }
  }

  #sendUnsent(): void {
    this.#writeSome();
    if (this.congested) return;
    this.#listener?.drain();
    this.#finishIfSent();
  }

  #onPeerEnd(): void {
    if (this.#peerEnded || this.#closed) return;
    this.#peerEnded = true;
    this.#tell((listener) => listener.end());
    this.#finishIfSent();
  }

  #finishIfSent(): void {
    if (!this.#ending || this.congested || this.#closed) return;
    if (this.#peerEnded) this.#close(undefined);
    else if (this.#ending === 'asked') {
      this.#ending = 'sent';
      this.#socket.shutdown();
    }
  }

  #close(error: unknown): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#unsent.length = 0;
    this.#socket.close();
    this.#tell((listener) => listener.close(error));
  }
}

/** Joins two connections. An end passes on as an end, so each side may go on reading; a break closes both. */
export function join(one: Connection, other: Connection): void {
  forward(one, other);
  forward(other, one);
  for (const each of [one, other]) each.resume();
}

function forward(from: Connection, to: Connection): void {
  from.listen({
    data(chunk) {
      // Nobody will read this. What is on its way back still gets there first.
      if (to.closed && !from.congested) from.destroy();
      to.write(chunk);
      if (to.congested) from.pause();
    },
    drain: () => to.resume(),
    end: () => to.end(),
    close(error) {
      if (error) to.destroy();
      to.end();
      to.resume();
    },
  });
}
