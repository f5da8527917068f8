import { MiB } from '../api/limits.js';
import { now } from './clock.js';
import type { Output } from './output.js';

const MOST = { commands: 128, memoryBytes: 8 * MiB };

/** The ids of ended commands whose output is kept for late readers, oldest first. */
export class Ended {
  readonly #kept = new Map<string, { output: Output; memoryBytes: number; since: number }>();
  #memoryBytes = 0;

  get size(): number {
    return this.#kept.size;
  }

  get overfull(): boolean {
    return this.#kept.size > MOST.commands || this.#memoryBytes > MOST.memoryBytes;
  }

  add(id: string, output: Output): void {
    if (this.#kept.has(id)) return;
    const { memoryBytes } = output;
    this.#kept.set(id, { output, memoryBytes, since: now() });
    this.#memoryBytes += memoryBytes;
  }

  delete(id: string): void {
    this.#memoryBytes -= this.#kept.get(id)?.memoryBytes ?? 0;
    this.#kept.delete(id);
  }

  /** The oldest, and how long it has been kept. */
  oldest(): { id: string; ms: number } | undefined {
    for (const [id, { since }] of this.#kept) return { id, ms: now() - since };
    return undefined;
  }

  oldestUnused(): string | undefined {
    for (const [id, { output }] of this.#kept) if (!output.inUse) return id;
    return undefined;
  }
}
