import { connect, type Socket } from 'node:net';
import { MiB } from '../../api/limits.js';
import { CONNECT_TIMEOUT_MS } from './exchange.js';

/** Less than servers and proxies usually allow, so that a request seldom races with their closing of the connection. */
const MAX_IDLE_MS = 30_000;
/** The same, for a server that states its limit. */
const IDLE_MARGIN_MS = 1000;
const MAX_IDLE_FOR_SERVER = 256;
const TCP_KEEPALIVE_MS = 15_000;

/** Node's own reads are of 64 KiB at most. */
export const READ_BYTES = MiB;
/** Every socket reads into this. */
let readBuffer: Buffer | undefined;

const idle = new Map<string, KeptSocket[]>();

export interface SocketUser {
  /** The next read of any socket overwrites the bytes. */
  data(bytes: Buffer): void;
  /** With no error, the other side has ended the connection in good order. */
  closed(error?: Error): void;
}

/** A TCP connection that one request after another uses. While it is idle, it keeps no process alive. */
export class KeptSocket {
  readonly socket: Socket;
  hasConnected = false;
  readonly #siblings: KeptSocket[];
  #user: SocketUser | undefined;
  #usableUntil = 0;

  /** The most recently used one, or else a new one. */
  static take(url: URL, user: SocketUser): KeptSocket {
    const siblings = idle.get(url.host) ?? [];
    idle.set(url.host, siblings);
    while (siblings[0] && Date.now() >= siblings[0].#usableUntil) siblings[0].destroy();
    const taken = siblings.pop() ?? new KeptSocket(url, siblings);
    taken.#user = user;
    taken.socket.ref();
    return taken;
  }

  private constructor(url: URL, siblings: KeptSocket[]) {
    this.#siblings = siblings;
    readBuffer ??= Buffer.allocUnsafeSlow(READ_BYTES);
    const buffer = readBuffer;
    this.socket = connect({
      host: url.hostname.replace(/^\[|\]$/g, ''),
      port: Number(url.port || 80),
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: TCP_KEEPALIVE_MS,
      onread: { buffer, callback: (length) => this.#receive(buffer.subarray(0, length)) },
    });
    const timer = setTimeout(() => this.#close(new Error('it does not answer')), CONNECT_TIMEOUT_MS).unref();
    this.socket
      .once('connect', () => {
        clearTimeout(timer);
        this.hasConnected = true;
      })
      // Some runtimes other than Node ignore `onread`.
      .on('data', (bytes) => this.#receive(bytes))
      .on('end', () => this.#close())
      .on('error', (error) => {
        clearTimeout(timer);
        this.#close(error);
      });
  }

  /** Keeps it for the next request. */
  release(keepAliveMs: number): void {
    this.#user = undefined;
    this.#usableUntil = Date.now() + Math.min(keepAliveMs - IDLE_MARGIN_MS, MAX_IDLE_MS);
    this.socket.unref().resume();
    if (this.#siblings.push(this) > MAX_IDLE_FOR_SERVER) this.#siblings[0]?.destroy();
  }

  /** Its user hears no more of it. */
  destroy(): void {
    const index = this.#siblings.indexOf(this);
    if (index >= 0) this.#siblings.splice(index, 1);
    this.#user = undefined;
    this.socket.destroy();
  }

  #receive(bytes: Buffer): true {
    if (this.#user) this.#user.data(bytes);
    // Bytes that nobody asked for would pass for the next request's reply.
    else this.destroy();
    return true;
  }

  #close(error?: Error): void {
    const user = this.#user;
    this.destroy();
    user?.closed(error);
  }
}
