import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { hasWildcard, matchedLengths } from '../../../../protocol/sources.js';

/** Text with variables in it. Their values are known only once the build has reached the step. */
export type Word = (string | Reference)[];

interface Reference {
  name: string;
  /** As a shell writes it, such as `:-` or `##`. */
  operator?: string;
  operand?: Word;
  /** For `/` and `//`. */
  replacement?: Word;
}

export type Scope = ReadonlyMap<string, string>;

const NAME = /\d+|[@*#?$!-]|[\p{L}_][\p{L}\d_]*/uy;
const OPERATOR = /:?[-+?]|##?|%%?|\/\/?/y;
const MAX_DEPTH = 16;
/** Trying a wildcard at each place in a value takes time in the square of its length. */
const MAX_TRIMMED_LENGTH = 1024;
/** An instruction is expanded in one go, and a short one can search a long value thousands of times. */
const MAX_COMPARISONS = 4_000_000;

const invalid = (message: string, hint: string) => new SandpenError('invalid_request', message, hint);

/** In `word`, quotes group and are dropped. In `text`, such as a heredoc's, they are ordinary characters. */
type Mode = 'word' | 'text';

class Lexer {
  readonly #text: string;
  readonly #escape: string;
  #at = 0;

  constructor(text: string, escapeCharacter: string) {
    this.#text = text;
    this.#escape = escapeCharacter;
  }

  /** Reads up to one of the `stops`, and leaves that unread. */
  read(mode: Mode, stops = '', depth = 0): Word {
    const parts: Word = [];
    const add = (...more: Word) => {
      for (const part of more) {
        const last = parts.at(-1);
        if (typeof part === 'string' && typeof last === 'string') parts[parts.length - 1] = last + part;
        else parts.push(part);
      }
    };
    while (this.#at < this.#text.length && !stops.includes(this.#text.charAt(this.#at))) {
      const character = this.#text.charAt(this.#at++);
      if (character === '$') add(this.#reference(mode, depth));
      else if (character === this.#escape) add(this.#escaped(mode, stops));
      else if (mode === 'word' && character === "'") add(this.#closed("'", this.#match(/[^']*/y) ?? ''));
      else if (mode === 'word' && character === '"') add(...this.#closed('"', this.read('text', '"', depth)));
      else add(character);
    }
    return parts;
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const [found] = pattern.exec(this.#text) ?? [];
    this.#at += found?.length ?? 0;
    return found;
  }

  #closed<Content>(closer: string, content: Content): Content {
    if (this.#text[this.#at++] === closer) return content;
    throw invalid(`A closing ${closer} is missing.`, `Add it, or put a ${this.#escape} before the opening one.`);
  }

  #escaped(mode: Mode, stops: string): string {
    const next = this.#text.charAt(this.#at);
    if (mode === 'text' && !(next && `$${this.#escape}${stops}`.includes(next))) return this.#escape;
    this.#at++;
    return next;
  }

  #reference(mode: Mode, depth: number): Word[number] {
    const isBraced = this.#match(/\{/y);
    const name = this.#match(NAME);
    if (!isBraced) return name ? { name } : '$';
    if (depth >= MAX_DEPTH) throw invalid(`Variables nest deeper than ${MAX_DEPTH} levels.`, 'Use an ARG between.');
    const operator = name && this.#match(OPERATOR);
    if (!name || (!operator && /[^}]/.test(this.#text.charAt(this.#at)))) {
      const shown = `\${${name ?? ''}${this.#match(/[^}]{0,40}\}?/y)}`;
      throw invalid(`The substitution ${shown} is not supported.`, `To leave it to a shell, write ${this.#escape}$.`);
    }
    if (!operator) return this.#closed('}', { name });
    const isReplacing = operator.startsWith('/');
    const operand = this.read(mode, isReplacing ? '/}' : '}', depth + 1);
    const replacement = isReplacing && this.#match(/\//y) ? this.read(mode, '}', depth + 1) : undefined;
    return this.#closed('}', { name, operator, operand, replacement });
  }
}

export function parseWord(text: string, escapeCharacter = '\\', mode: Mode = 'word'): Word {
  return new Lexer(text, escapeCharacter).read(mode);
}

/** Each instruction has a scope of its own. The FROM lines share one. */
const comparisonsIn = new WeakMap<Scope, number>();

/** Expands what is to be sought in `value`, and counts the worst that the search could take. */
function patternFor(value: string, operand: Word, scope: Scope): string {
  const pattern = expand(operand, scope);
  const comparisons = (comparisonsIn.get(scope) ?? 0) + Math.max(value.length, pattern.length) * (pattern.length + 1);
  comparisonsIn.set(scope, comparisons);
  if (comparisons <= MAX_COMPARISONS) return pattern;
  throw invalid('The instruction trims or replaces too much text.', 'Split it, or do that in a RUN.');
}

function trim(value: string, operator: string, pattern: string): string {
  if (value.length > MAX_TRIMMED_LENGTH || pattern.length > MAX_TRIMMED_LENGTH)
    throw invalid(`${operator} takes at most ${MAX_TRIMMED_LENGTH} characters.`, 'Do it in a RUN.');
  const characters = [...value];
  const end = operator.startsWith('#') ? 'start' : 'end';
  const length = matchedLengths(pattern, characters, end).at(operator.length === 2 ? -1 : 0) ?? 0;
  return (end === 'start' ? characters.slice(length) : characters.slice(0, characters.length - length)).join('');
}

function replace(value: string, operator: string, sought: string, replacement: string): string {
  if (hasWildcard(sought))
    throw new SandpenError('unsupported', `A wildcard after ${operator} is not supported.`, 'Do it in a RUN.');
  if (sought === '') return value;
  if (operator === '/') return value.replace(sought, () => replacement);
  const parts = value.split(sought);
  requireLength(parts.length * replacement.length);
  return parts.join(replacement);
}

function substitute({ name, operator = '', operand = [], replacement = [] }: Reference, scope: Scope): string {
  const value = scope.get(name) ?? '';
  const isSet = operator.startsWith(':') ? value !== '' : scope.has(name);
  switch (operator.at(-1)) {
    case '-':
      return isSet ? value : expand(operand, scope);
    case '+':
      return isSet ? expand(operand, scope) : '';
    case '?':
      if (isSet) return value;
      throw invalid(
        `${name}: ${expand(operand, scope) || 'it has no value'}`,
        `Give it one: --build-arg ${name}=VALUE`,
      );
    case '#':
    case '%':
      return trim(value, operator, patternFor(value, operand, scope));
    case '/':
      return replace(value, operator, patternFor(value, operand, scope), expand(replacement, scope));
    default:
      return value;
  }
}

function requireLength(length: number): void {
  if (length > LIMITS.argumentBytes)
    throw invalid(`A value is over ${LIMITS.argumentBytes} characters long.`, 'Put it in a file, and COPY that.');
}

export function expand(word: Word, scope: Scope): string {
  let text = '';
  for (const part of word) {
    text += typeof part === 'string' ? part : substitute(part, scope);
    requireLength(text.length);
  }
  return text;
}
