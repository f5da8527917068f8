// Plain HTTP is spoken here, and not through node:http, which costs several times the CPU for each request and for each
// byte, and slows every start of the CLI.

import type { Socket } from 'node:net';
import { SandpenError } from '../../api/errors.js';
import { Broken } from '../failures.js';
import { drained, type Exchange, isStream, type Request, type Response } from './exchange.js';
import { NotHttp, ReplyParser } from './parser.js';
import { KeptSocket } from './sockets.js';
import { UnreadBytes } from './unread.js';

export const exchangePlainly: Exchange = (url, request) =>
  new Promise((resolve, reject) => {
    request.signal?.throwIfAborted();
    const head = headOf(url, request);
    new PlainExchange(url, request, resolve, reject).send(head, request.body);
  });

function headOf(url: URL, { method, headers, body }: Request): string {
  let head = `${method} ${url.pathname}${url.search} HTTP/1.1\r\nhost: ${url.host}\r\n`;
  for (const [name, value] of Object.entries(headers)) {
    if (/[^ -~]/.test(value)) throw new SandpenError('invalid_request', `The header ${name} is not printable ASCII.`);
    head += `${name}: ${value}\r\n`;
  }
  if (isStream(body)) return `${head}transfer-encoding: chunked\r\n\r\n`;
  if (body === undefined && (method === 'GET' || method === 'DELETE')) return `${head}\r\n`;
  return `${head}content-length: ${Buffer.byteLength(body ?? '')}\r\n\r\n`;
}

/** Sends the parts with one system call. Returns whether the socket takes more. */
function writeTogether(socket: Socket, ...parts: (string | Uint8Array)[]): boolean {
  socket.cork();
  for (const part of parts) socket.write(part);
  socket.uncork();
  return !socket.writableNeedDrain;
}

/** One request and its reply. It has the socket until it is over: the reply is whole, or something has failed. */
class PlainExchange {
  readonly #origin: string;
  readonly #signal: AbortSignal | undefined;
  readonly #reject: (error: unknown) => void;
  readonly #unread: UnreadBytes;
  readonly #parser: ReplyParser;
  readonly #connection: KeptSocket;
  readonly #abort = () => this.#fail(this.#signal?.reason);
  #isSent = false;
  #isOver = false;
  #hasHead = false;
  #failure: { error: unknown } | undefined;
  #wakeReader: (() => void) | undefined;

  constructor(
    url: URL,
    { signal, transient = false }: Request,
    resolve: (response: Response) => void,
    reject: (error: unknown) => void,
  ) {
    this.#origin = url.origin;
    this.#signal = signal;
    this.#reject = reject;
    this.#unread = new UnreadBytes(transient);
    this.#parser = new ReplyParser({
      head: (status) => {
        this.#hasHead = true;
        resolve({
          status,
          body: this.#read(),
          trailer: (name) => this.#parser.trailers.get(name),
          unref: () => this.#isOver || this.#connection.socket.unref(),
        });
      },
      data: (bytes) => this.#unread.add(bytes),
    });
    this.#connection = KeptSocket.take(url, {
      data: (bytes) => this.#parse(() => this.#parser.push(bytes)),
      closed: (error) => (error ? this.#break(error) : this.#parse(() => this.#parser.end())),
    });
    signal?.addEventListener('abort', this.#abort);
  }

  send(head: string, body: Request['body']): void {
    const { socket } = this.#connection;
    if (isStream(body)) {
      socket.write(head);
      this.#sendChunks(body).catch((error) => this.#fail(error));
      return;
    }
    if (body instanceof Uint8Array) writeTogether(socket, head, body);
    else socket.write(`${head}${body ?? ''}`);
    this.#isSent = true;
  }

  /** Rejects only if reading the body fails. The last chunk is then never sent, so the server knows that it lacks some. */
  async #sendChunks(chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const { socket } = this.#connection;
    for await (const chunk of chunks) {
      if (this.#isOver) return;
      // A stream with an encoding gives text, whatever its type says. An empty chunk would end the body.
      const length = Buffer.byteLength(chunk);
      if (length > 0 && !writeTogether(socket, `${length.toString(16)}\r\n`, chunk, '\r\n')) await drained(socket);
    }
    if (this.#isOver) return;
    socket.write('0\r\n\r\n');
    this.#isSent = true;
  }

  #parse(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.#break(error);
      return;
    }
    const { socket } = this.#connection;
    // A server may reply before it has read the whole request, and the rest is then not worth sending.
    if (this.#parser.isDone) this.#finish(this.#parser.isReusable && this.#isSent && socket.writableLength === 0);
    else if (this.#unread.isFull) socket.pause();
    this.#wakeReader?.();
  }

  async *#read(): AsyncGenerator<Uint8Array> {
    try {
      for (;;) {
        this.#signal?.throwIfAborted();
        const bytes = this.#unread.next();
        if (bytes) yield bytes;
        else if (this.#failure) throw this.#failure.error;
        else if (this.#isOver) return;
        else await this.#awaitMore();
      }
    } finally {
      this.#finish(false);
    }
  }

  #awaitMore(): Promise<void> {
    this.#connection.socket.resume();
    return new Promise((resolve) => {
      this.#wakeReader = resolve;
    });
  }

  /** Once there is a body, its reader gets the bare cause, as it would from a stream. */
  #break(cause: unknown): void {
    const delivered = this.#connection.hasConnected && !(cause instanceof NotHttp);
    this.#fail(this.#hasHead ? cause : new Broken(this.#origin, cause, delivered));
  }

  #fail(error: unknown): void {
    if (this.#isOver) return;
    this.#failure = { error };
    this.#finish(false);
    this.#reject(error);
    this.#wakeReader?.();
  }

  #finish(keepsSocket: boolean): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#signal?.removeEventListener('abort', this.#abort);
    if (keepsSocket) this.#connection.release(this.#parser.keepAliveMs);
    else this.#connection.destroy();
  }
}
