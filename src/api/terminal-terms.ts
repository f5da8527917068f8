import { AGENT_TYPES } from './skill-terms.js';

export const TERMINAL_TYPES = [...AGENT_TYPES, 'bash', 'lazygit'] as const;
export type TerminalType = (typeof TERMINAL_TYPES)[number];

export const TERMINAL_STATUSES = ['idle', 'running', 'waiting', 'done', 'error'] as const;
export type TerminalStatus = (typeof TERMINAL_STATUSES)[number];
