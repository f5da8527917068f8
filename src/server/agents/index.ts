import type { AgentType } from '../../contract/skill-terms.js';
import type { Agent } from './agent.js';
import { claude } from './claude.js';
import { codex } from './codex.js';
import { gemini } from './gemini.js';
import { opencode } from './opencode.js';

export const AGENTS: Record<AgentType, Agent> = { claude, gemini, opencode, codex };
