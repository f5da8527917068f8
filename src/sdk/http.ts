import { once } from 'node:events';
import { Agent, type ClientRequest, type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { hasCode } from '../api/errors.js';
import { Broken, notSandpen, parseError, refusalOf } from './failures.js';

const CONNECT_TIMEOUT_MS = 10_000;

export type Body = string | Uint8Array | AsyncIterable<Uint8Array>;

interface Request {
  method: string;
  headers: OutgoingHttpHeaders;
  body?: Body;
  /** Pins the server's certificate: no other is accepted, and host names are not checked. */
  certificate?: string;
  signal?: AbortSignal;
}

const plain = { request, options: { agent: new Agent({ keepAlive: true, keepAliveMsecs: 15_000 }) } };

async function secure(certificate: string | undefined): Promise<{ request: typeof request; options: object }> {
  const https = await import('node:https');
  const { X509Certificate } = await import('node:crypto');
  const checkServerIdentity = (_: string, { raw }: { raw: Buffer }) =>
    raw.equals(new X509Certificate(certificate ?? '').raw)
      ? undefined
      : new Error('its certificate is not the one expected');
  return {
    request: https.request,
    options: certificate ? { ca: certificate, allowPartialTrustChain: true, checkServerIdentity } : {},
  };
}

/** Resolves for a success only. It avoids `fetch`, which takes 30 ms to load and ends a reply that is idle for 5 minutes. */
export async function send(url: URL, { method, headers, body, signal, certificate }: Request): Promise<Reply> {
  const client = url.protocol === 'https:' ? await secure(certificate) : plain;
  const outgoing = client.request(url, { ...client.options, method, headers: { ...headers, te: 'trailers' }, signal });
  const incoming = await new Promise<IncomingMessage>((resolve, reject) => {
    let delivered = false;
    onceConnected(outgoing, url, () => {
      delivered = true;
    });
    outgoing.on('response', resolve);
    outgoing.on('error', (error) => {
      const speaksHttp = !hasCode(error, 'HPE_INVALID_CONSTANT');
      reject(signal?.aborted ? signal.reason : new Broken(url.origin, error, delivered && speaksHttp));
    });
    writeBody(body, outgoing).catch((error) => {
      reject(error);
      outgoing.destroy();
    });
  });

  const reply = new Reply(incoming, url.origin, signal);
  const { statusCode = 0 } = incoming;
  if (statusCode >= 200 && statusCode < 300) return reply;
  const refusal = refusalOf(url.origin, statusCode, (await reply.bytes()).toString());
  if (!outgoing.writableEnded) outgoing.destroy();
  throw refusal;
}

function onceConnected(outgoing: ClientRequest, url: URL, listener: () => void): void {
  outgoing.on('socket', (socket) => {
    if (!socket.connecting) return listener();
    const timer = setTimeout(() => outgoing.destroy(new Error('it does not answer')), CONNECT_TIMEOUT_MS).unref();
    socket.once(url.protocol === 'https:' ? 'secureConnect' : 'connect', () => {
      clearTimeout(timer);
      listener();
    });
  });
}

/** Rejects only if reading the body fails. A connection error comes as the request's `error` event. */
async function writeBody(body: Body | undefined, outgoing: ClientRequest): Promise<void> {
  if (body === undefined || typeof body === 'string' || body instanceof Uint8Array) {
    outgoing.end(body);
    return;
  }
  const closed = new AbortController();
  outgoing.on('close', () => closed.abort()).flushHeaders();
  for await (const chunk of body) {
    if (outgoing.destroyed) return;
    if (!outgoing.write(chunk)) await once(outgoing, 'drain', closed).catch(() => {});
  }
  outgoing.end();
}

export class Reply implements AsyncIterable<Uint8Array> {
  readonly #incoming: IncomingMessage;
  readonly #origin: string;
  readonly #signal: AbortSignal | undefined;

  constructor(incoming: IncomingMessage, origin: string, signal: AbortSignal | undefined) {
    this.#incoming = incoming;
    this.#origin = origin;
    this.#signal = signal;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array> {
    try {
      yield* this.#incoming;
    } catch (error) {
      this.#signal?.throwIfAborted();
      throw new Broken(this.#origin, error, true);
    }
    const late = this.#incoming.trailers['sandpen-error'];
    if (late) throw parseError(decodeURIComponent(late));
  }

  /** Lets the process exit while this is still open. */
  unref(): void {
    this.#incoming.socket?.unref();
  }

  async bytes(): Promise<Buffer> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of this) chunks.push(chunk);
    return Buffer.concat(chunks);
  }

  async json<Value>(): Promise<Value> {
    const text = (await this.bytes()).toString();
    try {
      return this.#incoming.statusCode === 204 ? (undefined as Value) : JSON.parse(text);
    } catch {
      throw notSandpen(this.#origin, this.#incoming.statusCode);
    }
  }
}
