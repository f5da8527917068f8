import type { Exec } from '../../../api/execs.js';
import { ruleFor } from '../../../api/hosts.js';
import { AGENT_TYPES, type AgentType } from '../../../api/terms.js';
import { AGENTS } from '../agents/adapters/index.js';

export const NO_WAY_TO_RUN = `Import it again with --entry 'python3 {skill}/SCRIPT {input}' to run a script, or with --agent ${AGENT_TYPES.join('|')} to have its instructions followed.`;

export function howToStore(secret: string, agent: AgentType | null): string {
  const host = agent && AGENTS[agent].credentials.find(({ name }) => name === secret)?.host;
  return `Store it: sandpen vault set ${secret} --host ${host ?? 'HOST'}`;
}

export function refusedHosts({ refused }: Pick<Exec, 'refused'>): string {
  const rules = [...new Set(refused.map(({ host, port }) => ruleFor({ host, port: port ?? 443 })))];
  const lackOnlyRules = refused.every(({ hint }) => hint.includes('--allow '));
  if (rules.length === 0) return '';
  if (!lackOnlyRules) return refused.map(({ message, hint }) => `\n${message} ${hint}`).join('');
  return `\nThe firewall refused ${rules.join(', ')}. If the skill needs that, import it with --allow ${rules.join(' --allow ')}`;
}
