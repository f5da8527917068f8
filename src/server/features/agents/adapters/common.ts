import type { Stroke } from '../../../../protocol/terminals.js';
import type { HookEvent } from './program.js';

// What the agents' terminal interfaces have in common.

/** Gemini takes an Enter that comes sooner for a part of the paste. */
const BEFORE_ENTER_MS = 300;
const AFTER_KEY_MS = 50;

/** The key that interrupts an agent. Ctrl+C would make some of them exit. */
export const ESCAPE: Stroke = { keys: ['Escape'], pause: 200 };

/** Keeps a task from being read as a command of the agent's own, or from opening a menu that swallows the Enter. */
export function asPrompt(task: string): string {
  const text = task.replace(/\r\n?/g, '\n');
  const lead = /^\s*([!/]|(exit|quit|:w?q!?)\s*$)/i.test(text) ? 'Task: ' : '';
  return `${lead}${text}${/(\\|(^|\s)[@$/#:]\S*)$/.test(text) ? ' ' : ''}`;
}

/** Clears the line, pastes, and submits. */
export function submitting(paste: Stroke): { strokes: Stroke[] } {
  const clear = ['C-e', 'C-u'].map((key) => ({ keys: [key], pause: AFTER_KEY_MS }));
  return { strokes: [...clear, { ...paste, pause: BEFORE_ENTER_MS }, { keys: ['Enter'] }] };
}

/** A hook's payload. One that was cut short, or is no object, has no fields. */
export function fieldsOf(text: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(text));
  } catch {
    return {};
  }
}

export function textOr<Other>(value: unknown, other: Other): string | Other {
  return typeof value === 'string' && value !== '' ? value : other;
}

export type Hooks = Record<string, HookEvent | ((payload: Record<string, unknown>) => HookEvent)>;

export function hookParser(hooks: Hooks): (name: string, text: string) => HookEvent | undefined {
  return (name, text) => {
    const hook = Object.hasOwn(hooks, name) ? hooks[name] : undefined;
    return typeof hook === 'function' ? hook(fieldsOf(text)) : hook;
  };
}

/** The hooks, in the format that Claude Code, Gemini and Codex share. Only those that need their payload send it. */
export function hookSettings(hooks: Hooks, report: string): Record<string, object[]> {
  return Object.fromEntries(
    Object.entries(hooks).map(([name, hook]) => {
      const command = `${report} ${name}${typeof hook === 'function' ? ' -' : ''}`;
      return [name, [{ hooks: [{ type: 'command', command }] }]];
    }),
  );
}

/** The last lines of a screen that hold anything. What is above them may be the model's own words. */
export function lastLinesOf(content: string, lines: number): string {
  return content.split('\n').filter(Boolean).slice(-lines).join('\n');
}
