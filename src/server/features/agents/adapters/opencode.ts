import type { View } from '../../../../protocol/terminals.js';
import { asPrompt, ESCAPE, hookParser, lastLinesOf, submitting, textOr } from './common.js';
import type { Agent, ScreenState } from './program.js';

const OFFLINE = { OPENCODE_DISABLE_MODELS_FETCH: '1' };
const CONFIG = { autoupdate: false, permission: 'allow' };

/** OpenCode has plugins in place of hooks. A subagent's session comes and goes within that of its parent. */
function pluginOf(report: string): string {
  return `import { execFileSync } from 'node:child_process';
const report = (name, fields = {}) => execFileSync('${report}', [name, '-'], { input: JSON.stringify(fields) });
let turn;
export const Sandpen = async () => ({
  async event({ event: { type, properties: { sessionID, status, part, error } = {} } }) {
    if (type === 'session.status' && status.type === 'busy' && !turn) {
      turn = { sessionID };
      report('working');
    }
    if (!turn) return;
    if (/^(permission|question)\\./.test(type)) report(type.endsWith('.asked') ? 'asking' : 'working');
    if (sessionID !== turn.sessionID) return;
    if (part?.type === 'text' && part.time) turn.result = part.text;
    if (type === 'session.error') turn.error = error?.data?.message ?? error?.name ?? 'The session failed.';
    if (type === 'session.idle') {
      report('ended', turn);
      turn = undefined;
    }
  },
});
`;
}

function classifyScreen({ content }: View): ScreenState {
  if (/esc (again to )?interrupt/.test(lastLinesOf(content, 3))) return 'busy';
  return /╹▀▀▀.*\n.*ctrl\+p/.test(content) ? 'prompt' : 'unknown';
}

export const opencode: Agent = {
  program: 'opencode',
  install: 'npm install -g opencode-ai',
  credentials: [
    { name: 'ANTHROPIC_API_KEY', host: 'api.anthropic.com' },
    { name: 'OPENAI_API_KEY', host: 'api.openai.com' },
  ],
  headless: (task) => ({
    args: ['run', task],
    env: OFFLINE,
    files: { '.config/opencode/opencode.json': JSON.stringify(CONFIG) },
  }),
  start: ({ folder, report }) => ({
    args: [],
    env: { ...OFFLINE, OPENCODE_CONFIG: `${folder}/opencode.json` },
    files: {
      'opencode.json': JSON.stringify({ ...CONFIG, plugin: [`file://${folder}/plugin.js`] }),
      'plugin.js': pluginOf(report),
    },
    // Without these, OpenCode waits for npm to install a package that our plugin does not use.
    settings: {
      '.config/opencode/node_modules/.package-lock.json': {},
      '.config/opencode/package-lock.json': { packages: { '': { dependencies: { '@opencode-ai/plugin': '*' } } } },
    },
  }),
  tasks: {
    offer: (task) => submitting({ text: asPrompt(task), bracketed: true }),
    parseHook: hookParser({
      working: { is: 'working' },
      asking: { is: 'asking' },
      ended: ({ result, error }) => ({ is: 'ended', result: textOr(result, null), error: textOr(error, null) }),
    }),
    classifyScreen,
    interrupt: [{ strokes: [ESCAPE, ESCAPE] }],
  },
};
