import type { Agent } from './agent.js';

const SETTINGS = {
  security: { auth: { selectedType: 'gemini-api-key' } },
  general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  privacy: { usageStatisticsEnabled: false },
};

export const gemini: Agent = {
  program: 'gemini',
  package: '@google/gemini-cli',
  credentials: [{ name: 'GEMINI_API_KEY', host: 'generativelanguage.googleapis.com' }],
  headless: (task) => ({
    args: ['--approval-mode', 'yolo', `--prompt=${task}`],
    env: { GEMINI_CLI_TRUST_WORKSPACE: 'true' },
    files: { '.gemini/settings.json': JSON.stringify(SETTINGS) },
  }),
};
