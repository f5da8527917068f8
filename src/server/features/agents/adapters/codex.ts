import type { View } from '../../../../protocol/terminals.js';
import { asPrompt, ESCAPE, type Hooks, hookParser, hookSettings, submitting, textOr } from './common.js';
import type { Agent, ScreenState } from './program.js';

const HOOKS: Hooks = {
  UserPromptSubmit: { is: 'working' },
  PostToolUse: { is: 'working' },
  PermissionRequest: { is: 'asking' },
  Stop: ({ last_assistant_message }) => ({ is: 'ended', result: textOr(last_assistant_message, null) }),
};

/** The built-in provider wants a sign-in, even with a key. The box is the sandbox, so Codex needs none of its own. */
function configOf({ OPENAI_BASE_URL = 'https://api.openai.com/v1' }: Record<string, string>): object {
  return {
    model_provider: 'brokered',
    approval_policy: 'never',
    sandbox_mode: 'danger-full-access',
    model_providers: {
      brokered: { name: 'OpenAI', base_url: OPENAI_BASE_URL, env_key: 'OPENAI_API_KEY', wire_api: 'responses' },
    },
  };
}

function inlineToml(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(inlineToml)}]`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  return `{${Object.entries(value).map(([name, each]) => `${JSON.stringify(name)}=${inlineToml(each)}`)}}`;
}

/** As flags, the settings leave the user's own config.toml alone. */
function asFlags(config: object): string[] {
  return Object.entries(config).flatMap(([name, value]) => ['-c', `${name}=${inlineToml(value)}`]);
}

function classifyScreen({ title, content, cursor }: View): ScreenState {
  if (/Action Required/.test(title)) return 'question';
  if (/^[\u2800-\u28ff]/.test(title)) return 'busy';
  // The same mark points at the chosen line of a menu.
  const input = content.split('\n').findLast((line, y) => y <= cursor.y && line.startsWith('›'));
  return input &&
    !/^› \d+\./.test(input) &&
    !/esc to (cancel|go back)/i.test(content.trimEnd().split('\n').at(-1) ?? '')
    ? 'prompt'
    : 'unknown';
}

export const codex: Agent = {
  program: 'codex',
  install: 'npm install -g @openai/codex',
  credentials: [{ name: 'OPENAI_API_KEY', host: 'api.openai.com' }],
  headless: (task, variables) => ({
    args: ['exec', ...asFlags(configOf(variables)), '--skip-git-repo-check', '--', task],
    env: {},
  }),
  start: ({ report, folders, variables }) => ({
    args: [
      // Its daemon would go on with a task after the terminal had been interrupted.
      ...['--no-daemon', '--no-alt-screen', '--dangerously-bypass-hook-trust'],
      ...asFlags({
        ...configOf(variables),
        check_for_update_on_startup: false,
        projects: Object.fromEntries(folders.map((path) => [path, { trust_level: 'trusted' }])),
        hooks: hookSettings(HOOKS, report),
      }),
    ],
  }),
  tasks: {
    offer: (task) => submitting({ text: asPrompt(task), bracketed: true }),
    parseHook: hookParser(HOOKS),
    classifyScreen,
    interrupt: [{ strokes: [ESCAPE] }],
  },
};
