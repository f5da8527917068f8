import type { Agent } from './agent.js';

export const opencode: Agent = {
  program: 'opencode',
  package: 'opencode-ai',
  credentials: [
    { name: 'ANTHROPIC_API_KEY', host: 'api.anthropic.com' },
    { name: 'OPENAI_API_KEY', host: 'api.openai.com' },
  ],
  headless: (task) => ({
    args: ['run', task],
    env: { OPENCODE_DISABLE_MODELS_FETCH: '1' },
    files: { '.config/opencode/opencode.json': JSON.stringify({ autoupdate: false, permission: 'allow' }) },
  }),
};
