import { shellQuote } from './shell-words.js';

// Lines of a failed build's hint. They name the CLI's commands and flags, so the console finds them and puts its own in their place.

export const goodStepHint = (build: string): string => `Open a box at the last good step: sandpen builds box ${build}`;

const NEEDS_RULES = 'If the step needs that, build with';
const FLAG = ' --allow ';

export function rulesHint(rules: string[]): string {
  return [NEEDS_RULES, ...rules.map(shellQuote)].join(FLAG);
}

/** The rules of a line that `rulesHint` made. None for any other line. */
export function rulesIn(line: string): string[] {
  const [start, ...rules] = line.split(FLAG);
  return start === NEEDS_RULES ? rules.map((rule) => rule.replace(/^'(.*)'$/, '$1')) : [];
}
