import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { ERRORS, hasCode, SandpenError } from '../../../api/errors.js';
import { KiB } from '../../../api/limits.js';
import type { Download } from '../../platform/calls.js';
import { untilAborted } from '../../platform/util/async.js';
import { isBulky, isLong, stringifyLong } from '../../platform/util/long-json.js';

const JSON_TYPE = 'application/json; charset=utf-8';
const BATCH_BYTES = 512 * KiB;
/** A chunk up to this size is copied into a batch. For a larger one, it is cheaper to wait until the kernel has it. */
const MAX_COPIED_BYTES = 32 * KiB;
/** How long a client that is still sending gets to notice that it has been refused. */
const DISCARD_MS = 5000;

function errorBody({ code, message, hint }: SandpenError, request_id: string): object {
  return { error: { code, message, hint, request_id } };
}

export async function sendJson(
  response: ServerResponse,
  status: number,
  reply: object,
  signal: AbortSignal,
): Promise<void> {
  if (isLong(reply) || Object.values(reply).some(isLong) || isBulky(reply))
    return sendStream(response, status, { type: JSON_TYPE, chunks: stringifyLong(reply, '\n') }, signal);
  sendWhole(response, status, reply);
}

export function sendError(response: ServerResponse, error: SandpenError, requestId: string): void {
  if (response.headersSent) {
    // Too late for a status. A trailer tells the SDK why; to other clients the stream must not look whole.
    const reason = JSON.stringify(errorBody(error, requestId));
    const marker = response.req.headers['sandpen-error-marker'];
    if (response.req.headers.te === 'trailers') {
      response.addTrailers({ 'sandpen-error': encodeURIComponent(reason) });
      response.end();
    } else if (marker && response.chunkedEncoding) {
      // Python's httpx drops trailers, so that SDK names a random text, after which the body holds the reason.
      response.write(`\0${marker}${reason}\n`, () => response.destroy());
    } else response.destroy();
    return;
  }
  if (error.code === 'unauthorized') response.setHeader('www-authenticate', 'Bearer');
  sendWhole(response, ERRORS[error.code].status, errorBody(error, requestId));
}

/** For what Node's parser gave up on. There is no request to answer, so the reply is written by hand. */
export function refuseUnreadable(cause: Error, socket: Duplex): void {
  const [status, message] = hasCode(cause, 'HPE_HEADER_OVERFLOW')
    ? [431, "The request's URL and headers are too long. Send long values in the body."]
    : [400, `The request could not be read as HTTP: ${cause.message}`];
  const body = JSON.stringify(errorBody(new SandpenError('invalid_request', message), randomUUID()));
  const head = `content-type: ${JSON_TYPE}\r\ncontent-length: ${Buffer.byteLength(body)}\r\nconnection: close`;
  if (socket.writable) socket.write(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${head}\r\n\r\n${body}`);
  socket.destroy();
}

/** It is done with each chunk before it asks for the next. */
export async function sendStream(
  response: ServerResponse,
  status: number,
  { type, chunks, length }: Download & { type: string },
  signal: AbortSignal,
): Promise<void> {
  // A trailer needs chunks. Without one, it is the length that shows an HTTP/1.0 client or proxy a reply cut short.
  const { te, 'sandpen-error-marker': marker } = response.req.headers;
  if (length !== undefined && te !== 'trailers' && !marker) response.setHeader('content-length', length);
  using batch = new Batch(response);
  batch.hold();
  response.writeHead(status, { 'content-type': type, 'x-accel-buffering': 'no' }).flushHeaders();
  for await (const chunk of chunks) {
    signal.throwIfAborted();
    batch.hold();
    if (chunk.length > MAX_COPIED_BYTES) {
      const written = new Promise((resolve) => response.write(chunk, resolve));
      batch.send();
      await untilAborted(written, signal);
    } else if (!response.write(Buffer.from(chunk)) && response.writableLength >= BATCH_BYTES) {
      batch.send();
      await once(response, 'drain', { signal });
    }
  }
  response.end();
}

/** Holds a reply's writes until the end of this turn of the event loop. They then cost one system call, and wake the client once. */
class Batch implements Disposable {
  readonly #socket: Duplex | null;
  #due: NodeJS.Immediate | undefined;

  constructor({ socket }: ServerResponse) {
    this.#socket = socket;
  }

  hold(): void {
    if (this.#due) return;
    this.#socket?.cork();
    this.#due = setImmediate(this.send);
  }

  readonly send = (): void => {
    if (!this.#due) return;
    clearImmediate(this.#due);
    this.#due = undefined;
    this.#socket?.uncork();
  };

  [Symbol.dispose](): void {
    this.send();
  }
}

export function sendWhole(response: ServerResponse, status: number, reply: object): void {
  const text = `${JSON.stringify(reply)}\n`;
  response.writeHead(status, { 'content-type': JSON_TYPE, 'content-length': Buffer.byteLength(text) }).end(text);
  const request = response.req;
  if (request.complete) return;
  // Closing on unread data resets the connection, which could cost the client this reply.
  request.removeAllListeners('readable').resume();
  setTimeout(() => request.complete || request.socket.destroy(), DISCARD_MS).unref();
}
