import { z } from 'zod';
import { LIMITS, MiB } from '../api/limits.js';

/** One use of the keyboard: the text is pasted, then the keys are pressed. */
export const Stroke = z.strictObject({
  text: z.string().optional(),
  /** Mark the text as a paste, if the program has asked for that. */
  bracketed: z.boolean().optional(),
  keys: z.array(z.string()).optional(),
  /** Milliseconds to wait afterwards. */
  pause: z.number().optional(),
});
export type Stroke = z.output<typeof Stroke>;

const Count = z.int().min(0).max(1_000_000_000);

export const terminalReplies = {
  found: z.object({ found: z.boolean() }),
  report: z.object({ seq: Count, name: z.string().max(100), text: z.string().max(LIMITS.reportBytes) }),
  /** `after` is the number of the last report before the typing. A retry gets the first attempt's number. */
  typed: z.object({ typed: z.boolean(), after: Count }),
  view: z.object({
    title: z.string().max(1000),
    cols: Count,
    rows: Count,
    cursor: z.object({ x: Count, y: Count }),
    content: z.string().max(2 * MiB),
    /** The file `own/state` in the terminal's folder, which an adapter may point at what its program writes. */
    state: z.string().max(LIMITS.reportBytes),
  }),
};
export type Report = z.output<typeof terminalReplies.report>;
export type View = z.output<typeof terminalReplies.view>;
