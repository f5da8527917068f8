import { AGENT_TYPES, type AgentType } from '../../contract/skill-terms.js';
import { AGENTS } from '../agents/index.js';

export const NO_WAY_TO_RUN = `Import it again with --entry 'python3 {skill}/SCRIPT {input}' to run a script, or with --agent ${AGENT_TYPES.join('|')} to have its instructions followed.`;

export function howToStore(secret: string, agent: AgentType | null): string {
  const host = agent && AGENTS[agent].credentials.find(({ name }) => name === secret)?.host;
  return `Store it: sandpen vault set ${secret} --host ${host ?? 'HOST'}`;
}
