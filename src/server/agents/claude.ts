import type { Agent } from './agent.js';

const host = 'api.anthropic.com';

export const claude: Agent = {
  program: 'claude',
  package: '@anthropic-ai/claude-code',
  credentials: [
    { name: 'ANTHROPIC_API_KEY', host },
    { name: 'CLAUDE_CODE_OAUTH_TOKEN', host },
    { name: 'ANTHROPIC_AUTH_TOKEN', host },
  ],
  headless: (task) => ({
    args: ['--print', '--permission-mode', 'bypassPermissions', '--', task],
    env: { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1' },
  }),
};
