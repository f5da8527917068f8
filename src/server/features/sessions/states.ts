import type { SessionState } from '../../../api/states.js';
import { formatDuration } from '../../../api/units.js';
import type { BoxRow, SessionRow } from '../../platform/database/schema.js';
import type { BoxCause } from '../../platform/events.js';

export interface Step {
  state: SessionState;
  reason: string | null;
}

type Session = Pick<SessionRow, 'state' | 'reason' | 'ending' | 'idle_timeout_ms'>;
type Box = Pick<BoxRow, 'state' | 'error' | 'deleted_at'>;

/** What a live session becomes when its box changes; nothing if it stays as it is. */
export function stepAfter(session: Session, box: Box, cause: BoxCause): Step | undefined {
  const step = target(session, box, cause);
  return step && (step.state !== session.state || step.reason !== session.reason) ? step : undefined;
}

function target({ state, reason, ending, idle_timeout_ms }: Session, box: Box, cause: BoxCause): Step | undefined {
  if (box.deleted_at !== null)
    return ending ? { state: ending, reason } : { state: 'failed', reason: 'Its box was deleted.' };
  if (ending) return undefined;
  switch (box.state) {
    case 'starting':
      return undefined;
    case 'running':
      return { state: 'running', reason: null };
    case 'paused': {
      const idle = `It was idle for ${formatDuration(idle_timeout_ms / 1000)}.`;
      return { state: 'paused', reason: cause === 'idle' ? idle : null };
    }
    case 'stopped':
      return { state: 'paused', reason: 'Its box stopped: its files are kept, and its processes are not.' };
    case 'failed':
      return state === 'pending'
        ? { state: 'failed', reason: box.error }
        : { state: 'paused', reason: `Its box failed, and its files are kept. ${box.error}` };
  }
}
