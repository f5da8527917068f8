import { SandpenError } from '../contract/errors.js';
import type { DataFrame } from '../wire/frames.js';
import type { Stdio } from './stdio.js';

/** A command's stdin. Bytes have offsets, so those that a client sends again are written once. */
export class Input {
  readonly #stdio: Pick<Stdio, 'write' | 'closeInput'>;
  #offset = 0;
  #open = true;

  constructor(stdio: Pick<Stdio, 'write' | 'closeInput'>) {
    this.#stdio = stdio;
  }

  get state(): { offset: number; open: boolean } {
    return { offset: this.#offset, open: this.#open };
  }

  async write(frames: AsyncIterable<DataFrame>, offset: number | undefined): Promise<void> {
    if (offset !== undefined && offset > this.#offset) {
      const message = `The command has had ${this.#offset} bytes of stdin, so offset ${offset} would leave a gap.`;
      throw new SandpenError('invalid_request', message, `Send from offset ${this.#offset}.`);
    }
    let at = offset;
    for await (const { data } of frames) {
      const fresh = data.subarray(at === undefined ? 0 : this.#offset - at);
      if (at !== undefined) at += data.length;
      if (fresh.length === 0) continue;
      if (!this.#open) return;
      this.#offset += fresh.length;
      if (!(await this.#stdio.write(fresh))) this.#open = false;
    }
  }

  async close(): Promise<void> {
    if (!this.#open) return;
    this.#open = false;
    await this.#stdio.closeInput();
  }
}
