import { once } from 'node:events';
import type { z } from 'zod';
import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import type { Caller } from '../../../platform/calls.js';
import type { BoxRow } from '../../../platform/database/schema.js';
import type { Guest } from '../../../sandbox/boxes/guest-client.js';
import { chunksOf, parseJson, readText } from '../../http/body.js';
import { whenOver } from '../../http/exchange.js';
import { sendJson, sendWhole } from '../../http/reply.js';
import type { E2bExchange } from '../context.js';
import { check, httpErrorOf, isKilled, rpcErrorOf, unsupported } from '../errors.js';
import type { Native } from '../native.js';

// envd speaks the Connect protocol, with JSON for a codec.
// In a stream, each message is a byte of flags, a 4-byte big-endian length, and JSON.

const HEADER_BYTES = 5;
const END_OF_STREAM = 2;
const STREAM_TYPE = 'application/connect+json';
/** The package asks for a keepalive every 50 seconds. */
const KEEPALIVE_MS = 25_000;

export function envelope(message: object, last = false): Buffer {
  const json = JSON.stringify(message);
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + Buffer.byteLength(json));
  bytes.writeUInt8(last ? END_OF_STREAM : 0);
  bytes.writeUInt32BE(bytes.write(json, HEADER_BYTES), 1);
  return bytes;
}

export async function* openEnvelopes(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<unknown, void> {
  let held: Uint8Array[] = [];
  let bytes = 0;
  let needed = HEADER_BYTES;
  for await (const chunk of chunks) {
    held.push(chunk);
    bytes += chunk.length;
    if (bytes < needed) continue;
    let rest = Buffer.concat(held);
    for (needed = lengthOfFirst(rest); rest.length >= needed; needed = lengthOfFirst(rest)) {
      yield parseJson(rest.toString('utf8', HEADER_BYTES, needed));
      rest = rest.subarray(needed);
    }
    held = [rest];
    bytes = rest.length;
  }
  if (bytes > 0) throw new SandpenError('invalid_request', 'The request ends in the middle of a message.');
}

/** The length of the first message with its header, or of a header alone if even that has not all arrived. */
function lengthOfFirst(bytes: Buffer): number {
  if (bytes.length < HEADER_BYTES) return HEADER_BYTES;
  if (bytes[0] !== 0) throw new SandpenError('invalid_request', 'A message is compressed, or has no envelope.');
  const length = bytes.readUInt32BE(1);
  if (length <= LIMITS.bodyBytes) return HEADER_BYTES + length;
  throw new SandpenError('too_large', `A message is over ${formatSize(LIMITS.bodyBytes)}.`, 'Send it in parts.');
}

/** A request to a sandbox that runs, from somebody who may make it. */
export interface EnvdCall {
  exchange: E2bExchange;
  caller: Caller;
  box: BoxRow;
  guest: Guest;
  native: Native;
  /** Whom it acts as, in the box. */
  user: string;
  /** Where a command runs that names no folder. */
  workdir: string;
  /** A relative path, or one that starts with `~`, starts at the user's home. */
  resolve(path: string): string;
}

/** Answers one request. Its key in a table is its path. */
type Method = (call: EnvdCall) => Promise<void>;
export type Methods = Record<string, Method>;

function requireJson({ request }: E2bExchange): void {
  if (/^application\/(connect\+)?json\b/.test(request.headers['content-type'] ?? '')) return;
  throw unsupported('calls in any encoding but JSON');
}

export function unary<Schema extends z.ZodType>(
  schema: Schema,
  handle: (call: EnvdCall, request: z.output<Schema>) => Promise<object | undefined> | Promise<void>,
  maxBytes?: number,
): Method {
  return async (call) => {
    const { exchange } = call;
    requireJson(exchange);
    const request = check(schema, parseJson(await readText(exchange.request, maxBytes)));
    await sendJson(exchange.response, 200, (await handle(call, request)) ?? {}, exchange.signal);
  };
}

/** `handle` gets the first message of the request, and any that follow. `keepalive` is sent while it has nothing to say. */
export function streaming<Schema extends z.ZodType>(
  schema: Schema,
  keepalive: object | undefined,
  handle: (call: EnvdCall, first: z.output<Schema>, rest: AsyncIterable<unknown>) => AsyncIterable<object>,
): Method {
  return async (call) => {
    const { exchange } = call;
    const { request, response, signal } = exchange;
    requireJson(exchange);
    const messages = openEnvelopes(chunksOf(request));
    const first = check(schema, (await messages.next()).value);
    // A keepalive must not come before the first reply.
    const beat = () =>
      response.headersSent &&
      response.writable &&
      !response.writableEnded &&
      keepalive &&
      response.write(envelope(keepalive));
    const timer = setInterval(beat, KEEPALIVE_MS);
    whenOver(exchange, () => clearInterval(timer));

    for await (const reply of handle(call, first, messages)) {
      signal.throwIfAborted();
      if (!response.headersSent) response.writeHead(200, { 'content-type': STREAM_TYPE, 'x-accel-buffering': 'no' });
      if (!response.write(envelope(reply))) await once(response, 'drain', { signal });
    }
    finish(exchange, {});
  };
}

function finish({ request, response }: E2bExchange, end: object): void {
  if (!response.headersSent) response.writeHead(200, { 'content-type': STREAM_TYPE });
  response.end(envelope(end, true));
  request.removeAllListeners('readable').resume();
}

/** Sends the error if the request was a Connect call, whose errors have their own form. Returns whether it did. */
export function refuseCall(exchange: E2bExchange, error: SandpenError): boolean {
  const { request, response, path } = exchange;
  // In E2B it is a proxy, and not envd, that says a sandbox does not run.
  if (!/^\/\w+\.\w+\//.test(path) || (error.code === 'unreachable' && !response.headersSent)) return false;
  // The package learns of a kill from a broken connection and /health. A pause must not break it: Python's package would
  // send the request again, and so run a command twice in a sandbox that resumes.
  if (isKilled(error)) return false;
  if (request.headers['content-type']?.startsWith(STREAM_TYPE)) finish(exchange, { error: rpcErrorOf(error) });
  else sendWhole(response, httpErrorOf(error).code, rpcErrorOf(error));
  return true;
}
