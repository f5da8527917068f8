export const BOX_STATES = ['starting', 'running', 'paused', 'stopped', 'failed'] as const;
export type BoxState = (typeof BOX_STATES)[number];

/** What becomes of a box at its deadline. */
export const DEADLINE_ACTIONS = ['delete', 'pause', 'stop'] as const;
export type DeadlineAction = (typeof DEADLINE_ACTIONS)[number];

export const SESSION_STATES = ['pending', 'running', 'paused', 'completed', 'failed', 'cancelled'] as const;
export type SessionState = (typeof SESSION_STATES)[number];

/** `failed` means that there is no exit code: the command never started, or its box ended first. */
export const EXEC_STATES = ['running', 'exited', 'failed'] as const;
export type ExecState = (typeof EXEC_STATES)[number];

/** Why a command ended, when that was not its own doing. */
export const EXEC_REASONS = [
  'timed_out',
  'killed',
  'out_of_memory',
  'process_limit',
  'start_failed',
  'box_stopped',
  'box_failed',
  'box_deleted',
] as const;
export type ExecReason = (typeof EXEC_REASONS)[number];

export const SIGNALS = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGKILL'] as const;
export type Signal = (typeof SIGNALS)[number];

export function hasEnded(state: SessionState): boolean {
  return state === 'completed' || state === 'failed' || state === 'cancelled';
}

/** Whether a session that is in `from` is, or may yet be, in `to`. */
export function canReach(from: SessionState, to: SessionState): boolean {
  return from === to || (!hasEnded(from) && to !== 'pending');
}
