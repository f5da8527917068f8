import { SandpenError } from '../api/errors.js';
import type { OutputEvent } from '../api/execs.js';
import { fromFirstCharacter, lastLine, PAGE_BYTES, readable, toLastCharacter } from './text.js';

const HEAD_BYTES = PAGE_BYTES / 6;
const TAIL_BYTES = PAGE_BYTES / 3;

export interface Output {
  stdout: string;
  stderr: string;
  /** Some of it was left out here. Unless it is lost, it can be read. */
  truncated: boolean;
  /** Output that the server no longer has. */
  lost_bytes: number;
  next_offset: number;
}

/** A model reads the text, and may overlook `lost_bytes`. */
const gapNotice = (bytes: number) => `[${bytes} bytes of the output are no longer kept.]\n`;

function requireAwake({ paused }: { paused: boolean }): void {
  if (paused)
    throw new SandpenError('wrong_state', 'Only the box has that output, and it is paused.', 'Call wake_box.');
}

/** The start and the end of one stream, in bounded memory. */
class Ends {
  #head = Buffer.alloc(0);
  #tail = Buffer.alloc(0);
  #bytes = 0;
  /** The offset of each byte of the head, and of the one after it. */
  readonly #offsets: number[] = [];

  get isCut(): boolean {
    return this.#bytes > HEAD_BYTES + TAIL_BYTES;
  }

  add(offset: number, data: Uint8Array): void {
    for (let at = 0; at < data.length && this.#offsets.length <= HEAD_BYTES; at++) this.#offsets.push(offset + at);
    const room = HEAD_BYTES - this.#head.length;
    if (room > 0) this.#head = Buffer.concat([this.#head, data.subarray(0, room)]);
    this.#tail = Buffer.concat([this.#tail, data.subarray(room).subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
    this.#bytes += data.length;
  }

  toString(): string {
    if (!this.isCut) return readable(Buffer.concat([this.#head, this.#tail]));
    const head = toLastCharacter(this.#head);
    const tail = fromFirstCharacter(this.#tail);
    const left = this.#bytes - head.length - tail.length;
    const offset = this.#offsets[head.length];
    return `${readable(head)}\n[${left} bytes are left out. read_output has them, from offset ${offset}.]\n${readable(tail)}`;
  }
}

/** How a command's output starts and ends, which is where a model finds what matters. */
export class Excerpt {
  offset: number;
  lastLine = '';
  #lost = 0;
  readonly #streams = { stdout: new Ends(), stderr: new Ends() };

  constructor(offset: number) {
    this.offset = offset;
  }

  add(event: Exclude<OutputEvent, { type: 'end' }>): void {
    this.offset = event.offset + (event.type === 'gap' ? event.bytes : event.data.length);
    if (event.type === 'gap') {
      requireAwake(event);
      this.#lost += event.bytes;
    } else {
      this.#streams[event.type].add(event.offset, event.data);
      this.lastLine = lastLine(readable(Buffer.from(event.data.subarray(-1000)))) || this.lastLine;
    }
  }

  get output(): Output {
    const { stdout, stderr } = this.#streams;
    const truncated = stdout.isCut || stderr.isCut || this.#lost > 0;
    const notice = this.#lost > 0 ? gapNotice(this.#lost) : '';
    return {
      stdout: `${notice}${stdout}`,
      stderr: `${stderr}`,
      truncated,
      lost_bytes: this.#lost,
      next_offset: this.offset,
    };
  }
}

/** As much as fits in a result, with nothing left out of its middle. */
export async function readPage(events: AsyncIterable<OutputEvent>, offset: number): Promise<Output> {
  const pieces = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
  const page = { truncated: false, lost_bytes: 0, next_offset: offset };
  let room = PAGE_BYTES;
  for await (const event of events) {
    if (event.type === 'end') {
      const { state, message } = event.exec;
      if (state === 'failed') pieces.stderr.push(Buffer.from(`\n[${message} Its output may be incomplete.]\n`));
      break;
    }
    if (event.type === 'gap') {
      requireAwake(event);
      pieces.stdout.push(Buffer.from(gapNotice(event.bytes)));
      page.lost_bytes += event.bytes;
      page.next_offset = event.offset + event.bytes;
    } else {
      // A page runs a few bytes over, to end with a whole character.
      const beyond = Buffer.from(event.data.subarray(Math.max(0, room), Math.max(0, room + 3)));
      const data = event.data.subarray(0, Math.max(0, room) + beyond.length - fromFirstCharacter(beyond).length);
      pieces[event.type].push(data);
      page.next_offset = event.offset + data.length;
      page.truncated = data.length < event.data.length;
      room -= data.length;
      if (page.truncated) break;
    }
  }
  return { ...page, stdout: readable(Buffer.concat(pieces.stdout)), stderr: readable(Buffer.concat(pieces.stderr)) };
}
