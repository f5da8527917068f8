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

export function encodeFrame(kind: Frame['kind'], payload: Uint8Array): Uint8Array {
  return concat([frameHeader(kind, payload.length), payload]);
}

export function encodeMessage(message: unknown): Uint8Array {
  return encodeFrame('message', encoder.encode(JSON.stringify(message)));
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
  #headerBytes = 0;
  #code = 0;
  #kind: Frame['kind'] | undefined;
  #missing = 0;
  #message: Uint8Array[] = [];

  /** Adds the chunk's frames to `frames`, where those before a malformed one remain if this throws. */
  push(chunk: Uint8Array, frames: Frame[] = []): Frame[] {
    for (let at = 0; at < chunk.length; ) {
      while (!this.#kind && at < chunk.length) this.#takeHeaderByte(chunk[at++] ?? 0);
      const kind = this.#kind;
      if (!kind) break;
      const data = chunk.subarray(at, at + this.#missing);
      at += data.length;
      this.#missing -= data.length;
      if (this.#missing === 0) this.#kind = undefined;

      if (kind !== 'message') {
        if (data.length > 0) frames.push({ kind, data });
      } else if (this.#missing > 0) {
        // A copy, since the caller may reuse its chunk.
        this.#message.push(new Uint8Array(data));
      } else {
        const payload = this.#message.length === 0 ? data : concat([...this.#message.splice(0), data]);
        frames.push({ kind, message: decodeMessage(payload) });
      }
    }
    return frames;
  }

  #takeHeaderByte(byte: number): void {
    if (this.#headerBytes === 0) this.#code = byte;
    else this.#missing = this.#missing * 256 + byte;
    if (++this.#headerBytes < HEADER_BYTES) return;
    this.#headerBytes = 0;
    const kind = KINDS[this.#code];
    if (!kind) throw new Error(`Unknown frame kind ${this.#code}.`);
    if (kind === 'message' && this.#missing > MAX_MESSAGE_BYTES) throw new Error('A message is too long.');
    this.#kind = kind;
  }
}
