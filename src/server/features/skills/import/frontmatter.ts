import { parse } from 'yaml';
import { messageOf } from '../../../../api/errors.js';
import { KiB } from '../../../../api/limits.js';
import { formatSize } from '../../../../api/units.js';
import { decodeText, NOT_TEXT } from '../../../../protocol/text.js';

/** Frontmatter comes first, and is far shorter. */
const READ_CHARACTERS = 64 * KiB;
/** The YAML parser's time grows with the square of a map's size. */
const MAX_YAML_BYTES = 16 * KiB;
// biome-ignore lint/suspicious/noControlCharactersInRegex: Node's own pattern for these codes backtracks.
const TERMINAL_CODE = /\x1b(\[[\d;:?]{0,64}[a-zA-Z]|\([A-Z]|\][^\x07\x1b\n]{0,2048}(\x07|\x1b\\))/g;
const FENCED = /^(\s*---+[ \t]*\n)((?:.*\n)*?)(?:---+|\.\.\.)[ \t]*(?:\n|$)/;
const FIELD = /^( *[\w-]+: +)(\S.*)$/;

export interface Frontmatter {
  fields: Record<string, unknown>;
  warnings: string[];
  /** Set where only its plainest fields could be read, and what is lost might say how the skill runs. */
  fault?: string;
}

export function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function readMap(yaml: string): Record<string, unknown> {
  const value: unknown = parse(yaml, { logLevel: 'error' }) ?? {};
  if (!isMap(value)) throw new Error('it is not a map of names to values');
  return value;
}

/** Repairs the usual slips in hand-written YAML: tabs or no-break spaces to indent, and values that needed quotes. */
function repair(yaml: string): string {
  const repairLine = (given: string) => {
    const line = given
      .replace(/^[\t\u00a0 ]+/, (indent) => indent.replaceAll('\t', '    ').replaceAll('\u00a0', ' '))
      .replace(/^( *[\w-]+:)\u00a0/, '$1 ');
    const [, key, value] = FIELD.exec(line.trimEnd()) ?? [];
    try {
      if (value && !/^[|>][+-]?$/.test(value)) readMap(`key: ${value}`);
      return line;
    } catch {
      return `${key}${JSON.stringify(value)}`;
    }
  };
  return yaml.split('\n').map(repairLine).join('\n');
}

function plainFields(yaml: string): Record<string, string> {
  const found = [...yaml.matchAll(/^(name|description): *(.*)$/gm)];
  return Object.fromEntries(found.map(([, name, value = '']) => [name, value.trim().replace(/^(["'])(.*)\1$/, '$2')]));
}

/** It never throws: public skills often break the format, and should import all the same. */
export function readFrontmatter(bytes: Uint8Array): Frontmatter {
  let decoded: string;
  try {
    decoded = decodeText(bytes, 'SKILL.md');
  } catch {
    const problem = `SKILL.md is ${NOT_TEXT}. Save it as UTF-8.`;
    return { fields: {}, warnings: [problem], fault: problem };
  }
  const text = decoded
    .slice(0, READ_CHARACTERS)
    .replace(TERMINAL_CODE, '')
    .replace(/\r+\n?/g, '\n')
    .replace(/[\0\u2028\u2029]|^\ufeff/g, '');
  const declares = (yaml: string) => /(^[ \t]*|[{,] ?)(sandpen|entry):/m.test(yaml);
  const [whole, opening = '', yaml = ''] = FENCED.exec(text) ?? [];
  if (whole === undefined) {
    const problem = /^\s*---/.test(text)
      ? 'The frontmatter of SKILL.md has no closing --- line.'
      : 'SKILL.md does not start with frontmatter, between two --- lines.';
    const fault = /^metadata:/m.test(text) && declares(text) ? problem : undefined;
    return { fields: {}, warnings: [problem], fault };
  }

  const plainly = (problem: string): Frontmatter => ({
    fields: plainFields(yaml),
    warnings: [`${problem} Only its name and description were read.`],
    fault: declares(yaml) ? problem : undefined,
  });
  if (Buffer.byteLength(whole) > MAX_YAML_BYTES)
    return plainly(`The frontmatter of SKILL.md is over ${formatSize(MAX_YAML_BYTES)}.`);
  // Blank lines in place of the fence make the parser's line numbers the file's.
  const numbered = `${opening.replace(/[^\n]/g, '')}${yaml}`;
  try {
    return { fields: readMap(numbered), warnings: [] };
  } catch (error) {
    const problem = `The frontmatter of SKILL.md is not valid YAML: ${messageOf(error).split('\n')[0]?.replace(/:$/, '')}.`;
    try {
      return { fields: readMap(repair(numbered)), warnings: [`${problem} It was read leniently.`] };
    } catch {
      return plainly(problem);
    }
  }
}
