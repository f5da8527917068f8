import { SandpenError } from '../../../../api/errors.js';
import { LIMITS } from '../../../../api/limits.js';
import { type Origin, placing } from '../plan/index.js';

// Each instruction is joined into one line, as Docker does.

interface Heredoc {
  /** The word that announces it, such as `<<-"EOF"`. */
  marker: string;
  name: string;
  /** With `<<-`, the tabs that began its lines are gone. */
  content: string;
  /** Its lines and its end, as they were written. */
  raw: string;
  isQuoted: boolean;
}

export interface Instruction {
  keyword: string;
  /** All that follows the keyword. */
  rest: string;
  heredocs: Heredoc[];
  escape: string;
  origin: Origin;
}

const MARKER = /^\d*<<(-?)[ \t]*(["']?)(\\?)([^<"'\s]+)\2$/;
const TAKES_HEREDOCS = /^(ONBUILD\s+)?(RUN|COPY|ADD)\s+(?!(--\S+\s+)*\[\s*")/i;
/** To Docker, a line with any other name, or with nothing after the `=`, is a comment. */
const DIRECTIVE = /^\s*#\s*(escape|syntax|check)\s*=(.+)/i;
const BLANK_OR_COMMENT = /^\s*(#|$)/;
const DOCKER_SYNTAX = /^(docker\.io\/)?docker\/dockerfile(-upstream)?([:@ ]|$)/;
const SHOWN_CHARACTERS = 200;

/** Cuts a line at the spaces that are neither quoted nor escaped. The words keep their quotes. */
export function splitWords(line: string, escapeCharacter: string): string[] {
  const words: string[] = [];
  let word = '';
  let quote = '';
  for (let at = 0; at < line.length; at++) {
    const character = line.charAt(at);
    if (!quote && /\s/.test(character)) {
      if (word) words.push(word);
      word = '';
      continue;
    }
    word += character;
    if (character === escapeCharacter && quote !== "'") word += line.charAt(++at);
    else if (character === quote) quote = '';
    else if (!quote && `"'`.includes(character)) quote = character;
  }
  return word ? [...words, word] : words;
}

/** Reads from the line with the index `at`, and moves that on. */
class Cursor {
  readonly #lines: string[];
  readonly #escape: string;
  at = 0;

  constructor(lines: string[], escapeCharacter: string) {
    this.#lines = lines;
    this.#escape = escapeCharacter;
  }

  /** Comments and empty lines may lie between the parts of a continued line. An escaped escape continues nothing. */
  joinedLine(): string {
    let joined = '';
    while (this.at < this.#lines.length) {
      const line = this.#lines[this.at++] ?? '';
      if (BLANK_OR_COMMENT.test(line)) continue;
      const trimmed = line.trimEnd();
      if (!trimmed.endsWith(this.#escape) || trimmed.endsWith(this.#escape.repeat(2))) return `${joined}${line}`.trim();
      joined += trimmed.slice(0, -1);
    }
    return joined.trim();
  }

  heredocs(line: string): Heredoc[] {
    if (!line.includes('<<') || !TAKES_HEREDOCS.test(line)) return [];
    const words = splitWords(line, this.#escape);
    // With a space after it, `<<` is a shift inside `((…))`, as in `$((1 << n))`.
    let isArithmetic = false;
    const markers = words.map((word, at) => {
      if (/\(\(|\)\)/.test(word)) isArithmetic = word.lastIndexOf('((') > word.lastIndexOf('))');
      return /^<<-?$/.test(word) && !isArithmetic ? `${word} ${words[at + 1] ?? ''}` : word;
    });
    return markers.filter((word) => MARKER.test(word)).map((marker) => this.#heredoc(marker));
  }

  #heredoc(marker: string): Heredoc {
    const [, dash, quote, backslash, name = ''] = MARKER.exec(marker) ?? [];
    const trimmed = (line: string) => (dash ? line.replace(/^\t+/, '') : line);
    const start = this.at;
    while (this.at < this.#lines.length && trimmed(this.#lines[this.at] ?? '') !== name) this.at++;
    if (this.at++ >= this.#lines.length)
      throw new SandpenError(
        'invalid_request',
        `The heredoc ${marker} never ends.`,
        `End it with a line of only ${name}, with no space before or after.`,
      );
    const lines = this.#lines.slice(start, this.at);
    const content = lines.slice(0, -1).map((line) => `${trimmed(line)}\n`);
    return { marker, name, content: content.join(''), raw: lines.join('\n'), isQuoted: Boolean(quote || backslash) };
  }
}

function checkDirective(name: string, value: string, earlier: Map<string, string>): void {
  if (earlier.has(name)) throw new SandpenError('invalid_request', `There are two ${name} directives.`, 'Remove one.');
  const shown = value.slice(0, SHOWN_CHARACTERS) || '(blank)';
  if (name === 'escape' && !/^[\\`]$/.test(value))
    throw new SandpenError('invalid_request', `The escape character cannot be ${shown}.`, 'Use \\ or `.');
  if (name === 'syntax' && !DOCKER_SYNTAX.test(value))
    throw new SandpenError('unsupported', `The syntax ${shown} is not supported.`, 'Use docker/dockerfile.');
}

/** Gives the origin of a line, which is counted from 1. */
type PlaceOf = (line: number) => Omit<Origin, 'text'>;

/** Checks the directives, which end at the first line that is none, and returns the escape character. */
function readDirectives(lines: string[], placeOf: PlaceOf): string {
  const directives = new Map<string, string>();
  for (const [index, line] of lines.entries()) {
    const [, written, rest = ''] = DIRECTIVE.exec(line) ?? [];
    if (!written) break;
    const [name, value] = [written.toLowerCase(), rest.trim()];
    placing(placeOf(index + 1), () => checkDirective(name, value, directives));
    directives.set(name, value);
  }
  return directives.get('escape') ?? '\\';
}

export function readInstructions(text: string, placeOf: PlaceOf): Instruction[] {
  const lines = text.replace(/^\uFEFF/, '').split(/\r\n?|\n/);
  const escapeCharacter = readDirectives(lines, placeOf);
  const cursor = new Cursor(lines, escapeCharacter);
  const instructions: Instruction[] = [];

  function readNext(first: number): void {
    if (instructions.length >= LIMITS.buildSteps)
      throw new SandpenError(
        'too_large',
        `A build takes at most ${LIMITS.buildSteps} instructions.`,
        'Put some in a script.',
      );
    const line = cursor.joinedLine();
    const [, keyword = '', rest = ''] = /^(\S*)\s*(.*)$/s.exec(line) ?? [];
    const shown = line.replace(/\s+/g, ' ');
    const text = shown.length > SHOWN_CHARACTERS ? `${shown.slice(0, SHOWN_CHARACTERS)}…` : shown;
    const origin = { ...placeOf(first + 1), text };
    const heredocs = cursor.heredocs(line);
    instructions.push({ keyword: keyword.toUpperCase(), rest, heredocs, escape: escapeCharacter, origin });
  }

  while (cursor.at < lines.length) {
    const first = cursor.at;
    if (BLANK_OR_COMMENT.test(lines[first] ?? '')) cursor.at++;
    else placing(placeOf(first + 1), () => readNext(first));
  }
  return instructions;
}
