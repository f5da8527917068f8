// A frame is a kind byte, a 4-byte big-endian length and a payload. Messages are JSON; data is raw, so that a
// gigabyte of output costs no encoding.

import { measureJson } from './json.js';

export const FRAMES_MEDIA_TYPE = 'application/vnd.sandpen.frames';
export const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

/** Millions of empty objects fit in a message, and would take gigabytes to parse and refuse. */
const MAX_SHAPE = { depth: 64, commas: 250_000 };

const encoder = new TextEncoder();
const decoder = new TextDecoder();

const HEADER_BYTES = 5;
const KINDS = ['message', 'stdout', 'stderr'] as const;

/** Data that is not a command's output travels as `stdout`. */
export type StreamName = 'stdout' | 'stderr';
export interface DataFrame {
  kind: StreamName;
  data: Uint8Array;
}
export type Frame = DataFrame | { kind: 'message'; message: unknown };

export function frameHeader(kind: Frame['kind'], length: number): Uint8Array {
  return Uint8Array.of(KINDS.indexOf(kind), length >>> 24, length >>> 16, length >>> 8, length);
}

export function encodeMessage(message: unknown): Uint8Array {
  const payload = encoder.encode(JSON.stringify(message));
  return concat([frameHeader('message', payload.length), payload]);
}

function decodeMessage(payload: Uint8Array): unknown {
  const json = decoder.decode(payload);
  const { depth, commas } = measureJson(json);
  if (depth > MAX_SHAPE.depth || commas > MAX_SHAPE.commas) throw new Error('A message holds too many values.');
  return JSON.parse(json);
}

export function concat(parts: readonly Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/** Passes data on piece by piece as it arrives, so a length that lies cannot make it buffer. */
export class FrameDecoder {
  #header: number[] = [];
  #kind: Frame['kind'] | undefined;
  #missing = 0;
  #message: Uint8Array[] = [];

  *push(chunk: Uint8Array): Generator<Frame> {
    let at = 0;
    while (at < chunk.length) {
      if (!this.#kind) {
        const part = chunk.subarray(at, at + HEADER_BYTES - this.#header.length);
        this.#header.push(...part);
        at += part.length;
        if (this.#header.length < HEADER_BYTES) return;
        this.#kind = this.#takeHeader();
      }
      const kind = this.#kind;
      const data = chunk.subarray(at, at + this.#missing);
      at += data.length;
      this.#missing -= data.length;
      if (this.#missing === 0) this.#kind = undefined;

      if (kind !== 'message') {
        if (data.length > 0) yield { kind, data };
        continue;
      }
      this.#message.push(data);
      if (this.#missing === 0) yield { kind, message: decodeMessage(concat(this.#message.splice(0))) };
    }
  }

  #takeHeader(): Frame['kind'] {
    const [code = -1, ...length] = this.#header.splice(0);
    const kind = KINDS[code];
    this.#missing = length.reduce((sum, byte) => sum * 256 + byte, 0);
    if (!kind) throw new Error(`Unknown frame kind ${code}.`);
    if (kind === 'message' && this.#missing > MAX_MESSAGE_BYTES) throw new Error('A message is too long.');
    return kind;
  }
}
