import type { Holder } from '../../../api/route.js';
import type { Caller } from '../../platform/calls.js';
import type { BoxRow } from '../../platform/database/schema.js';

/** Where a command or a file request goes: a box, named directly or through its session. */
export interface Target {
  box_id: string;
  session_id: string | null;
  cwd: string;
  /** Returns the box once it runs, or says why it may not. This counts as activity. */
  awake(): Promise<BoxRow>;
}

export type FindTarget = (call: { caller: Caller; params: { holder: Holder; id: string } }) => Promise<Target>;
