import { split } from 'shlex';
import { messageOf, SandpenError } from '../../../api/errors.js';
import type { ParameterValue } from '../../../api/skills.js';

const PLACEHOLDER = /\{(?:(skill|input|outdir|output)|param\.([a-zA-Z][\w-]{0,63}))\}/g;
const NEAR_MISS = /\{ *(?:skill|in|out|param)[\w. -]*\}/i;
const SHELL_OPERATOR = /^(\|\|?|&&|;|<|2?>>?|2>&1)$/;
/** As in `sh -c`, `bash -lc`, `node -e` and `perl -ne`. */
const CODE_OPTION = /^(-[a-z]{0,3}[ce]|-[a-z]?c[a-z]|--eval|--command)$/;
const SAFE_SHELL = `sh -c '… "$1"' sh {param.x}`;

export type Places = Record<'skill' | 'input' | 'outdir' | 'output', string>;

export function splitEntry(entry: string): string[] {
  const hint = "Give a program and its arguments: --entry 'python3 {skill}/main.py {input}'";
  let words: string[];
  try {
    words = split(entry);
  } catch (error) {
    throw new SandpenError('invalid_request', `The entry cannot be split into words: ${messageOf(error)}.`, hint);
  }
  if (!words[0]) throw new SandpenError('invalid_request', 'The entry is empty.', hint);
  return words;
}

export function parametersIn(words: string[]): string[] {
  return [...new Set(words.flatMap((word) => [...word.matchAll(PLACEHOLDER)].flatMap(([, , name]) => name ?? [])))];
}

export function warningsAbout(words: string[]): string[] {
  return words.flatMap((word, index) => {
    if (SHELL_OPERATOR.test(word))
      return `No shell runs the entry, so ${word} is an argument. If you need one, write ${SAFE_SHELL}`;
    const option = words[index - 1] ?? '';
    // Whoever starts a run chooses these two. The other placeholders are fixed at import.
    const chosen = [...word.matchAll(PLACEHOLDER)].find(([, place, name]) => name || place === 'input')?.[0];
    if (chosen && CODE_OPTION.test(option))
      return `If the word after ${option} is code, a run can add its own through ${chosen}. Pass that as an argument: ${SAFE_SHELL}`;
    const [miss] = NEAR_MISS.exec(word.replace(PLACEHOLDER, '')) ?? [];
    return miss
      ? `${miss} stays as it is. The placeholders are {skill}, {input}, {outdir}, {output} and {param.NAME}.`
      : [];
  });
}

/** One pass, so a value is never read again. A word that names a parameter with no value is left out. */
export function fillEntry(words: string[], places: Places, params: Record<string, ParameterValue>): string[] {
  return words
    .filter((word) => parametersIn([word]).every((name) => Object.hasOwn(params, name)))
    .map((word) =>
      word.replace(PLACEHOLDER, (_, place: keyof Places | undefined, name: string) =>
        place ? places[place] : String(params[name]),
      ),
    );
}
