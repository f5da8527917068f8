import { KiB } from '../../api/limits.js';

/** For a reply's head, for its trailers, and for the line that gives a chunk's size. */
const MAX_TEXT_BYTES = 64 * KiB;
const NEWLINE = 0x0a;
const PROTOCOL = 'HTTP/1.';

/** The other side speaks another protocol, so it has not acted on the request. */
export class NotHttp extends Error {}

interface Listener {
  head(status: number): void;
  /** The bytes are part of what was pushed. */
  data(bytes: Buffer): void;
}

type State =
  'status' | 'headers' | 'sized' | 'until-close' | 'chunk-size' | 'chunk' | 'chunk-end' | 'trailers' | 'done';

/** Reads one HTTP/1 reply, in pieces of any size. It throws for a malformed one, and for bytes that follow its end. */
export class ReplyParser {
  readonly trailers = new Map<string, string>();
  readonly #headers = new Map<string, string>();
  readonly #listener: Listener;
  #state: State = 'status';
  #status = 0;
  #isPersistent = false;
  #line = '';
  #textBytes = 0;
  /** Of the body, or of the current chunk. */
  #missing = 0;

  constructor(listener: Listener) {
    this.#listener = listener;
  }

  get isDone(): boolean {
    return this.#state === 'done';
  }

  /** Whether the connection may carry another request. */
  get isReusable(): boolean {
    return this.isDone && this.#isPersistent;
  }

  /** How long the server says that it keeps an idle connection. */
  get keepAliveMs(): number {
    const [, seconds] = /\btimeout=(\d+)/i.exec(this.#headers.get('keep-alive') ?? '') ?? [];
    return Number(seconds ?? Number.POSITIVE_INFINITY) * 1000;
  }

  push(bytes: Buffer): void {
    for (let at = 0; at < bytes.length; ) {
      if (this.isDone) throw new Error('more followed the reply');
      const isBody = this.#state === 'sized' || this.#state === 'chunk' || this.#state === 'until-close';
      at = isBody ? this.#readBody(bytes, at) : this.#readLine(bytes, at);
    }
  }

  /** The connection has ended, which completes only a reply that has no other way to end. */
  end(): void {
    if (this.#state === 'until-close') this.#state = 'done';
    if (!this.isDone) throw new Error(this.#status ? 'the reply was cut short' : 'it closed with no reply');
  }

  #readBody(bytes: Buffer, at: number): number {
    const end = Math.min(bytes.length, at + this.#missing);
    this.#missing -= end - at;
    if (this.#missing === 0) this.#state = this.#state === 'chunk' ? 'chunk-end' : 'done';
    this.#listener.data(bytes.subarray(at, end));
    return end;
  }

  #readLine(bytes: Buffer, at: number): number {
    const newline = bytes.indexOf(NEWLINE, at);
    const end = newline < 0 ? bytes.length : newline + 1;
    this.#line += bytes.toString('latin1', at, Math.min(end, at + MAX_TEXT_BYTES));
    if (this.#state === 'status' && !PROTOCOL.startsWith(this.#line.slice(0, PROTOCOL.length)))
      throw new NotHttp('it does not speak HTTP');
    this.#textBytes += end - at;
    if (this.#textBytes > MAX_TEXT_BYTES) throw new Error('the reply has too many headers');
    if (newline >= 0) {
      const line = this.#line.trimEnd();
      this.#line = '';
      this.#takeLine(line);
    }
    return end;
  }

  #takeLine(line: string): void {
    if (this.#state === 'status') this.#takeStatus(line);
    else if (this.#state === 'chunk-size') this.#takeChunkSize(line);
    else if (this.#state === 'chunk-end') {
      if (line) throw new Error('a chunk is longer than its size');
      this.#state = 'chunk-size';
    } else if (line) addField(this.#state === 'headers' ? this.#headers : this.trailers, line);
    else if (this.#state === 'headers') this.#endHead();
    else this.#state = 'done';
  }

  #takeStatus(line: string): void {
    const [, minor, status] = /^HTTP\/1\.([01]) ([1-9]\d\d)(?: |$)/.exec(line) ?? [];
    if (!status) throw new Error('the reply has no status');
    this.#status = Number(status);
    this.#isPersistent = minor === '1';
    this.#headers.clear();
    this.#state = 'headers';
  }

  #endHead(): void {
    // An interim reply, such as 100 or 103, comes before the real one.
    if (this.#status < 200) {
      this.#state = 'status';
      return;
    }
    this.#state = this.#chooseFraming();
    this.#textBytes = 0;
    if (this.#state === 'until-close' || /close/i.test(this.#headers.get('connection') ?? ''))
      this.#isPersistent = false;
    this.#listener.head(this.#status);
  }

  #chooseFraming(): State {
    if (this.#status === 204 || this.#status === 304) return 'done';
    const coding = this.#headers.get('transfer-encoding');
    const length = this.#headers.get('content-length');
    if (coding?.toLowerCase() === 'chunked' && length === undefined) return 'chunk-size';
    if (coding !== undefined || !/^\d{1,15}$/.test(length ?? '0')) throw new Error("the reply's length is unclear");
    this.#missing = Number(length ?? Number.POSITIVE_INFINITY);
    if (length === undefined) return 'until-close';
    return this.#missing > 0 ? 'sized' : 'done';
  }

  #takeChunkSize(line: string): void {
    if (!/^[\da-f]{1,13}(;|$)/i.test(line)) throw new Error('a chunk has no size');
    this.#missing = Number.parseInt(line, 16);
    this.#textBytes = 0;
    this.#state = this.#missing > 0 ? 'chunk' : 'trailers';
  }
}

function addField(fields: Map<string, string>, line: string): void {
  const colon = line.indexOf(':');
  if (colon < 1) throw new Error('a header has no name');
  const name = line.slice(0, colon).toLowerCase();
  const value = line.slice(colon + 1).trimStart();
  fields.set(name, fields.has(name) ? `${fields.get(name)}, ${value}` : value);
}
