import { split } from 'shlex';
import { messageOf, SandpenError } from '../../../api/errors.js';
import type { Declaration, Parameter, ParameterValue } from '../../../api/skills.js';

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

function parametersIn(words: string[]): string[] {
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

type Parameters = Record<string, Parameter>;

const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;
const TAKES = { string: 'text', number: 'a number', integer: 'a whole number', boolean: 'true or false' };

/** The command line has only text, so text that spells a value of the type is one. */
function convert(type: Parameter['type'], given: ParameterValue): ParameterValue | undefined {
  const text = String(given);
  if (type === 'string') return text;
  if (type === 'boolean') return /^(true|false)$/i.test(text) ? text.toLowerCase() === 'true' : undefined;
  const number = DECIMAL.test(text) ? Number(text) : Number.NaN;
  return (type === 'integer' ? Number.isSafeInteger(number) : Number.isFinite(number)) ? number : undefined;
}

function valueFor(name: string, parameter: Parameter, given: ParameterValue, hint: string): ParameterValue {
  const value = convert(parameter.type, given);
  if (value !== undefined && (parameter.enum?.includes(value) ?? true)) return value;
  const takes = parameter.enum ? `one of ${parameter.enum.join(', ')}` : TAKES[parameter.type];
  const shown = JSON.stringify(given).slice(0, 100);
  throw new SandpenError('invalid_request', `The parameter ${name} takes ${takes}, not ${shown}.`, hint);
}

function typeOf(value: ParameterValue | undefined): Parameter['type'] {
  return typeof value === 'number' ? 'number' : typeof value === 'boolean' ? 'boolean' : 'string';
}

/** Each {param.X} in the entry declares X. A parameter with no default is required, unless it says otherwise. */
export function declareParameters(declared: Declaration['params'] = {}, entry: string[]): Parameters {
  const hint = 'Correct its declaration, and import the skill again.';
  const names = [...new Set([...parametersIn(entry), ...Object.keys(declared)])].sort();
  const wordBefore = new Map(entry.map((word, index) => [word, entry[index - 1]] as const).reverse());
  const inProgram = new Set(parametersIn(entry.slice(0, 1)));
  const declare = (name: string): [string, Parameter] => {
    const given = (Object.hasOwn(declared, name) && declared[name]) || {};
    const bare = { type: given.type ?? typeOf(given.default), required: given.required ?? given.default === undefined };
    const choices = { ...bare, enum: given.enum?.map((choice) => valueFor(name, bare, choice, hint)) };
    const fallback = given.default === undefined ? undefined : valueFor(name, choices, given.default, hint);
    if (!bare.required && fallback === undefined && inProgram.has(name)) {
      const message = `When the optional parameter ${name} has no value, the entry would be left with no program.`;
      throw new SandpenError('invalid_request', message, 'Give it a default, or make it required.');
    }
    const option = wordBefore.get(`{param.${name}}`);
    if (!bare.required && fallback === undefined && option && /^--?\w[\w-]*$/.test(option)) {
      const message = `When the optional parameter ${name} has no value, ${option} would be left with none.`;
      throw new SandpenError('invalid_request', message, `Give it a default, or write ${option}={param.${name}}`);
    }
    return [name, { ...choices, default: fallback, description: given.description }];
  };
  return Object.fromEntries(names.map(declare));
}

export function resolveParameters(
  slug: string,
  parameters: Parameters,
  given: Record<string, ParameterValue> = {},
): Record<string, ParameterValue> {
  const all = Object.entries(parameters);
  const shown = all.map(([name, { type, required }]) => `${name} (${type}${required ? ', required' : ''})`);
  const valid = all.length > 0 ? `Its parameters are: ${shown.join(', ')}.` : 'It takes none.';
  const hint = `Give each as NAME=VALUE. To read more: sandpen skill get ${slug}`;
  const refuse = (problem: string) =>
    new SandpenError('invalid_request', `The skill ${slug} ${problem}. ${valid}`, hint);

  const unknown = Object.keys(given).filter((name) => !Object.hasOwn(parameters, name));
  if (unknown.length > 0) throw refuse(`has no parameter ${unknown.join(', ').slice(0, 300)}`);
  const missing = all.filter(([name, { required }]) => required && !Object.hasOwn(given, name));
  if (missing.length > 0) throw refuse(`needs the parameter ${missing.map(([name]) => name).join(', ')}`);

  return Object.fromEntries(
    all.flatMap(([name, parameter]) => {
      const value = Object.hasOwn(given, name) ? given[name] : parameter.default;
      return value === undefined ? [] : [[name, valueFor(name, parameter, value, hint)]];
    }),
  );
}
