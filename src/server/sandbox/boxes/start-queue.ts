import type { Clock } from '../../platform/core.js';

/** More than any host's `refillsAtOnce`, with which the count of recent hand-overs is compared. */
const REMEMBERED_HANDOVERS = 256;

/** The cold starts that somebody waits for. Orgs take turns, so one org's burst does not delay another's create. */
export interface StartQueue {
  run<Result>(org_id: string, start: () => Promise<Result>): Promise<Result>;
  /** Whether a start of the org's is waiting or under way. */
  has(org_id: string): boolean;
  /** Counts a box that needed no start, and whose first commands are about to need the CPU. */
  noteHandover(): void;
  /** The starts that are waiting or under way, and the boxes that were handed over in the last `ms`. */
  load(ms: number): number;
}

interface Line {
  running: number;
  waiting: (() => void)[];
}

/**
 * Runs `width` starts at once. A free place goes to the org that has the fewest. An org that has none may start one
 * more, up to twice `width` in all, since another org's starts may each take minutes to pull an image.
 */
export function createStartQueue(width: number, clock: Clock): StartQueue {
  /** In the order in which the orgs were last served. */
  const lines = new Map<string, Line>();
  const handovers: number[] = [];
  let running = 0;
  let pending = 0;

  function admitNext(): void {
    let next: [string, Line] | undefined;
    for (const entry of lines) {
      const [, line] = entry;
      if (line.waiting.length > 0 && line.running < (next?.[1].running ?? Infinity)) next = entry;
    }
    if (!next) return;
    const [org_id, line] = next;
    if (running >= (line.running === 0 ? 2 * width : width)) return;
    running++;
    line.running++;
    lines.delete(org_id);
    lines.set(org_id, line);
    line.waiting.shift()?.();
  }

  function noteHandover(): void {
    if (handovers.push(clock.now()) > REMEMBERED_HANDOVERS) handovers.shift();
  }

  return {
    has: (org_id) => lines.has(org_id),
    noteHandover,
    load(ms) {
      const since = clock.now() - ms;
      return pending + handovers.filter((at) => at > since).length;
    },

    async run(org_id, start) {
      const line = lines.get(org_id) ?? { running: 0, waiting: [] };
      lines.set(org_id, line);
      pending++;
      await new Promise<void>((admit) => {
        line.waiting.push(admit);
        admitNext();
      });
      try {
        return await start();
      } finally {
        pending--;
        running--;
        line.running--;
        if (line.running + line.waiting.length === 0) lines.delete(org_id);
        noteHandover();
        admitNext();
      }
    },
  };
}
