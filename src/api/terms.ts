// What the CLI and the SDK need to know of skills and terminals without loading zod.

export const RUN_STATES = ['queued', 'running', 'completed', 'failed', 'timed_out', 'cancelled'] as const;
export type RunState = (typeof RUN_STATES)[number];

export const AGENT_TYPES = ['claude', 'gemini', 'opencode', 'codex'] as const;
export type AgentType = (typeof AGENT_TYPES)[number];

export const PARAMETER_TYPES = ['string', 'number', 'integer', 'boolean'] as const;

export function isOver(state: RunState): boolean {
  return state !== 'queued' && state !== 'running';
}

/** What tools leave in a folder. It is no part of a skill, so it changes no revision. */
export function isLitter(name: string): boolean {
  return /^(\.git|\.venv|node_modules|__pycache__|__MACOSX|\.DS_Store|Thumbs\.db|\._.*)$/.test(name);
}

export const TERMINAL_TYPES = [...AGENT_TYPES, 'bash', 'lazygit'] as const;
export type TerminalType = (typeof TERMINAL_TYPES)[number];

export const TERMINAL_STATUSES = ['idle', 'running', 'waiting', 'done', 'error'] as const;
export type TerminalStatus = (typeof TERMINAL_STATUSES)[number];
