import type { AgentType, TerminalType } from '../../../../api/terms.js';
import { bash } from './bash.js';
import { claude } from './claude.js';
import { codex } from './codex.js';
import { gemini } from './gemini.js';
import { lazygit } from './lazygit.js';
import { opencode } from './opencode.js';
import type { Agent, Program } from './program.js';

export const AGENTS: Record<AgentType, Agent> = { claude, gemini, opencode, codex };
export const PROGRAMS: Record<TerminalType, Program & Partial<Agent>> = { ...AGENTS, bash, lazygit };

/** The host of the provider whose credential goes by this name. */
export function providerOf(secret: string): string | undefined {
  return Object.values(AGENTS)
    .flatMap(({ credentials }) => credentials)
    .find(({ name }) => name === secret)?.host;
}
