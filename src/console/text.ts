import { parseEnvLines } from '../api/env-lines.js';
import { splitRules } from '../api/request-rules.js';
import { singleQuote } from '../api/shell-words.js';
import { formatSize } from '../api/units.js';

/** A name from a box could hide or reorder its own characters, and so pose as another. */
export function visible(name: string): string {
  return name.replace(/[\p{Cc}\p{Cf}]/gu, (found) => `\\u${found.codePointAt(0)?.toString(16).padStart(4, '0')}`);
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: escape sequences are what it is for
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g;

/** Output as a terminal would leave it: with no escape sequences, and only the last state of a progress bar. */
export function settled(output: string): string {
  const lines = output.replace(ESCAPES, '').split('\n');
  return lines.map((line) => line.split('\r').findLast(Boolean) ?? '').join('\n');
}

/** What a shell leaves alone, which includes a skill's placeholders. */
const PLAIN_WORD = /^([\w@%+=:,./-]|\{\w+(\.\w+)?\})+$/;
const quoted = (word: string) => (PLAIN_WORD.test(word) ? word : singleQuote(word));

export const commandLine = (command: string | string[]): string =>
  typeof command === 'string' ? command : command.map(quoted).join(' ');

/** The items of a list that was typed with spaces or commas. A rule's methods stay with its host. */
export const wordsOf = (text: string): string[] => splitRules(text);

/** `NAME=value` lines, read as a `.env` file is. */
export const variablesOf = (text: string): Record<string, string> => parseEnvLines(text, 'Variables');

export const size = (bytes: number): string =>
  formatSize(bytes)
    .replace(/[KMGT]$/, ' $&B')
    .replace(/(\d)B$/, '$1 B');

const SPANS = [
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
  ['s', 1],
] as const;

/** Its largest unit, and with `exact` the next one too. */
export function span(seconds: number, exact = true): string {
  if (exact && seconds < 10) return `${Math.max(0, seconds).toFixed(1)}s`;
  const at = SPANS.findIndex(([, length]) => seconds >= length);
  const [unit, length] = SPANS[at] ?? ['s', 1];
  const [smaller, part] = SPANS[at + 1] ?? ['', Infinity];
  const rest = exact && at >= 0 ? Math.floor((seconds % length) / part) : 0;
  return `${Math.max(0, Math.floor(seconds / length))}${unit}${rest ? ` ${rest}${smaller}` : ''}`;
}

export const between = (start: string, end: string | null): string =>
  span(((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000);

export const counted = (count: number, one: string, many = `${one}s`): string =>
  `${count.toLocaleString()} ${count === 1 ? one : many}`;

export const gapNotice = (bytes: number): string => `[${size(bytes)} of output is missing here]`;

/** A hash, at the length that people compare. */
export const short = (hash: string): string => hash.replace(/^sha256:/, '').slice(0, 12);

/** The path of a view, with each value escaped. */
export const to = (parts: TemplateStringsArray, ...values: (string | number)[]): string =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));
