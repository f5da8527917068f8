import { z } from 'zod';
import { LIMITS, MiB } from '../api/limits.js';

/** One use of the keyboard: the text is pasted, then the keys are pressed. */
export interface Stroke {
  text?: string;
  /** Mark the text as a paste, if the program has asked for that. */
  bracketed?: boolean;
  keys?: string[];
  /** Milliseconds to wait afterwards. */
  pause?: number;
}

/** The guest only works tmux, and keeps what hooks report. What that means is the server's business. */
export interface TerminalRequests {
  'terminal.find': { program: string };
  /** Makes the terminal's folder, with `files` in it. Each of `settings` is merged into that JSON file in the home. */
  'terminal.open': { id: string; files: Record<string, string>; settings: Record<string, object> };
  /** Answers with each report after that number, as it comes. */
  'terminal.watch': { id: string; after: number };
  /** A token is typed once. With `heard`, nothing is typed if a later report has come. */
  'terminal.type': { id: string; token: string; strokes: Stroke[]; heard?: number; files?: Record<string, string> };
  /** With `history`, that many lines of scrollback come first, and wrapped lines are joined. */
  'terminal.look': { id: string; history?: number };
  'terminal.close': { id: string };
}

const Count = z.int().min(0).max(1_000_000_000);

export const terminalReplies = {
  found: z.object({ found: z.boolean() }),
  report: z.object({ seq: Count, name: z.string().max(100), text: z.string().max(LIMITS.reportBytes) }),
  /** `after` is the last report before the typing, which for a retry is the first attempt's. */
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
