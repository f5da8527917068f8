import { existsSync, statfsSync } from 'node:fs';
import { LIMITS } from '../api/limits.js';
import type { Sample } from '../api/usage.js';
import { WORKSPACE } from '../protocol/paths.js';
import { now } from './clock.js';
import { noteWork } from './heap.js';
import { countCpus } from './libc.js';
import { cacheBytes, cpuSeconds, memoryBytes, totalMemoryBytes } from './meters.js';

const EVERY_MS = 5000;
/** A reader gets a sample at least this new. */
const FRESH_MS = 1000;
/** Over less time than this, the CPU's clock is too coarse to give a rate. */
const SHORTEST_MS = 250;

/** In requests. An idle box then collects its garbage every few minutes. */
const WORK_OF_SAMPLE = 1 / 4;

/** The box's recent samples. Each costs a few small reads, and a frozen box takes none. */
export class Usage {
  readonly #samples: Sample[] = [];
  #last: { at: number; cpu: number } | undefined;

  /** Call once the box is claimed, so that instances in the pool take no samples. */
  start(): void {
    if (this.#last) return;
    this.#last = { at: now(), cpu: cpuSeconds() };
    setInterval(() => this.#take(), EVERY_MS);
  }

  read(): Sample[] {
    this.#take();
    return this.#samples;
  }

  #take(): void {
    const last = this.#last;
    const at = now();
    if (!last || (this.#samples.length > 0 && at - last.at < FRESH_MS)) return;
    noteWork(WORK_OF_SAMPLE);
    try {
      const cpu = cpuSeconds();
      const { bsize, blocks, bfree } = statfsSync(existsSync(WORKSPACE) ? WORKSPACE : '/');
      this.#samples.push({
        time: new Date().toISOString(),
        cpu_used: Math.max(0, Math.round(((cpu - last.cpu) * 1e6) / Math.max(at - last.at, SHORTEST_MS)) / 1000),
        cpu_count: countCpus(),
        memory_used: memoryBytes(),
        memory_cache: cacheBytes(),
        memory_total: totalMemoryBytes(),
        disk_used: (blocks - bfree) * bsize,
        disk_total: blocks * bsize,
      });
      this.#last = { at, cpu };
    } catch {
      return; // A workload can hide any of these files, which must not end the guest.
    }
    if (this.#samples.length > LIMITS.samples) this.#samples.shift();
  }
}
