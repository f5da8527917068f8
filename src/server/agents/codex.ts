import type { Agent } from './agent.js';

/** The built-in provider wants a sign-in, even with a key. The box is the sandbox, so Codex needs none of its own. */
function configOf(baseUrl: string): string {
  return `model_provider = "brokered"
approval_policy = "never"
sandbox_mode = "danger-full-access"

[model_providers.brokered]
name = "OpenAI"
base_url = ${JSON.stringify(baseUrl)}
env_key = "OPENAI_API_KEY"
wire_api = "responses"
`;
}

export const codex: Agent = {
  program: 'codex',
  package: '@openai/codex',
  credentials: [{ name: 'OPENAI_API_KEY', host: 'api.openai.com' }],
  headless: (task, { OPENAI_BASE_URL = 'https://api.openai.com/v1' }) => ({
    args: ['exec', '--skip-git-repo-check', '--', task],
    env: {},
    files: { '.codex/config.toml': configOf(OPENAI_BASE_URL) },
  }),
};
