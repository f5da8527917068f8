import type { View } from '../../../../protocol/terminals.js';
import { asPrompt, ESCAPE, type Hooks, hookParser, hookSettings, lastLinesOf, submitting, textOr } from './common.js';
import type { Agent, ScreenState } from './program.js';

const UNATTENDED = ['--approval-mode', 'yolo'];
const TRUSTING = { GEMINI_CLI_TRUST_WORKSPACE: 'true' };
const SETTINGS = {
  security: { auth: { selectedType: 'gemini-api-key' } },
  general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  privacy: { usageStatisticsEnabled: false },
};

const HOOKS: Hooks = {
  BeforeAgent: { is: 'working' },
  AfterTool: { is: 'working' },
  Notification: { is: 'asking' },
  // These words are its only sign of a request that failed.
  AfterAgent: ({ prompt_response }) =>
    prompt_response === '[no response text]'
      ? { is: 'ended', error: 'The model gave no answer. The screen may say why.' }
      : { is: 'ended', result: textOr(prompt_response, null) },
};

function classifyScreen({ title, content }: View): ScreenState {
  if (title.startsWith('✋')) return 'question';
  if (/^[✦⏲]/.test(title)) return 'busy';
  // The title says "Ready" behind a dialog too.
  return title.startsWith('◇') && /^ [*>] (?!\d+\. )/m.test(lastLinesOf(content, 6)) ? 'prompt' : 'unknown';
}

export const gemini: Agent = {
  program: 'gemini',
  install: 'npm install -g @google/gemini-cli',
  credentials: [{ name: 'GEMINI_API_KEY', host: 'generativelanguage.googleapis.com' }],
  headless: (task) => ({
    args: [...UNATTENDED, `--prompt=${task}`],
    env: TRUSTING,
    files: { '.gemini/settings.json': JSON.stringify(SETTINGS) },
  }),
  start: ({ folder, report }) => ({
    args: UNATTENDED,
    env: { ...TRUSTING, GEMINI_CLI_SYSTEM_SETTINGS_PATH: `${folder}/settings.json` },
    files: { 'settings.json': JSON.stringify({ ...SETTINGS, hooks: hookSettings(HOOKS, report) }) },
  }),
  tasks: {
    offer: (task) => submitting({ text: asPrompt(task), bracketed: true }),
    parseHook: hookParser(HOOKS),
    classifyScreen,
    interrupt: [{ strokes: [ESCAPE] }],
  },
};
