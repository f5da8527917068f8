import { SandpenError } from '../api/errors.js';
import type { DataFrame } from '../protocol/frames.js';
import type { Stdio } from './stdio.js';

const REMEMBERED_WRITERS = 1000;

/** A command's stdin. Each writer's bytes have offsets, so those that it sends again are written once. */
export class Input {
  readonly #stdio: Pick<Stdio, 'write' | 'closeInput'>;
  readonly #offsets = new Map<string, number>();
  #open = true;

  constructor(stdio: Pick<Stdio, 'write' | 'closeInput'>) {
    this.#stdio = stdio;
  }

  stateFor(writer: string): { offset: number; open: boolean } {
    return { offset: this.#offsets.get(writer) ?? 0, open: this.#open };
  }

  async write(frames: AsyncIterable<DataFrame>, writer: string, offset: number | undefined): Promise<void> {
    const taken = () => this.stateFor(writer).offset;
    if (this.#open && offset !== undefined && offset > taken()) {
      const message = `The command has had ${taken()} bytes of stdin, so offset ${offset} would leave a gap.`;
      throw new SandpenError('invalid_request', message, `Send from offset ${taken()}.`);
    }
    let at = offset;
    for await (const { data } of frames) {
      if (!this.#open) return;
      const fresh = data.subarray(at === undefined ? 0 : taken() - at);
      if (at !== undefined) at += data.length;
      if (fresh.length === 0) continue;
      this.#remember(writer, taken() + fresh.length);
      if (!(await this.#stdio.write(fresh))) this.#open = false;
    }
  }

  #remember(writer: string, offset: number): void {
    this.#offsets.delete(writer);
    const [stalest = ''] = this.#offsets.set(writer, offset).keys();
    if (this.#offsets.size > REMEMBERED_WRITERS) this.#offsets.delete(stalest);
  }

  async close(): Promise<void> {
    if (!this.#open) return;
    this.#open = false;
    await this.#stdio.closeInput();
  }
}
