import { parse } from 'yaml';
import { messageOf, SandpenError } from '../../../../api/errors.js';
import { KiB } from '../../../../api/limits.js';
import { Declaration } from '../../../../api/skills.js';
import { formatSize } from '../../../../api/units.js';
import { decodeText, NOT_TEXT } from '../../../../protocol/text.js';
import { sha256 } from '../../../platform/util/ids.js';

/** Frontmatter comes first, and is far shorter. */
const READ_CHARACTERS = 64 * KiB;
/** The YAML parser's time grows with the square of a map's size. */
const MAX_YAML_BYTES = 16 * KiB;
// biome-ignore lint/suspicious/noControlCharactersInRegex: Node's own pattern for these codes backtracks.
const TERMINAL_CODE = /\x1b(\[[\d;:?]{0,64}[a-zA-Z]|\([A-Z]|\][^\x07\x1b\n]{0,2048}(\x07|\x1b\\))/g;
const FENCED = /^(\s*---+[ \t]*\n)((?:.*\n)*?)(?:---+|\.\.\.)[ \t]*(?:\n|$)/;
const FIELD = /^( *[\w-]+: +)(\S.*)$/;

interface Frontmatter {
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
function readFrontmatter(bytes: Uint8Array): Frontmatter {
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

const NAME = /^(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*$/;
const MAX_NAME = 256;
const MAX_DESCRIPTION = 1024;

/** What a SKILL.md says. */
export interface Manifest {
  name: string;
  slug: string;
  description: string;
  warnings: string[];
  frontmatter: Frontmatter;
}

function slugOf(name: string): string {
  const ascii = name.normalize('NFKD').replace(/\p{M}/gu, '').toLowerCase();
  return ascii
    .replace(/[^a-z0-9._-]+/g, '-')
    .slice(0, 64)
    .replace(/^[._-]+|[._-]+$/g, '');
}

/** A name with no Latin letter or digit gets a slug of its own, which is the same at every import. */
function hashedSlugOf(name: string): string {
  return name ? `skill-${sha256(name.normalize()).slice(0, 8)}` : 'skill';
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join(' ');
  return value === undefined || value === null || typeof value === 'object'
    ? ''
    : String(value).replaceAll('\0', '').replaceAll('\u00a0', ' ').trim();
}

/** `folder` is the name of the folder that holds it, where that is known. */
export function readManifest(bytes: Uint8Array, fileName: string, folder: string | undefined): Manifest {
  const frontmatter = readFrontmatter(bytes);
  const name = textOf(frontmatter.fields.name);
  const description = textOf(frontmatter.fields.description);
  const slug = slugOf(name) || slugOf(folder ?? '') || hashedSlugOf(name || (folder ?? ''));
  const shown = JSON.stringify(name.slice(0, 100));
  const warnings = [
    ...frontmatter.warnings,
    fileName !== 'SKILL.md' && `${fileName} should be spelled SKILL.md.`,
    !name && 'SKILL.md gives no name.',
    name && !NAME.test(name) && `The name ${shown} should be at most 64 lower-case letters, digits and hyphens.`,
    name && folder && name !== folder && `The name ${shown} is not that of its folder, ${folder}.`,
    !description && 'SKILL.md gives no description.',
    description.length > MAX_DESCRIPTION && `The description is over ${MAX_DESCRIPTION} characters, and is cut there.`,
  ].filter((warning) => typeof warning === 'string' && warning !== '') as string[];
  return {
    name: name.slice(0, MAX_NAME),
    slug,
    description: description.slice(0, MAX_DESCRIPTION),
    warnings,
    frontmatter,
  };
}

/** From `metadata.sandpen`, which may be YAML in a string, as the format would have it, and from `metadata.entry`. */
export function declarationOf({ frontmatter: { fields, fault }, warnings }: Manifest): Declaration {
  const hint = 'Correct SKILL.md. `sandpen skill import --help` lists what a skill may declare.';
  if (fault) throw new SandpenError('invalid_request', fault, hint);
  const refuse = (why: string) => new SandpenError('invalid_request', `In SKILL.md, metadata.sandpen${why}`, hint);
  for (const name of ['sandpen', 'entry'])
    if (name in fields) warnings.push(`In SKILL.md, ${name} is ignored, because it is not indented under metadata.`);

  const { sandpen, entry } = isMap(fields.metadata) ? fields.metadata : {};
  if (entry !== undefined && typeof entry !== 'string')
    warnings.push(
      'In SKILL.md, metadata.entry is ignored, because it is not a string. Write it as one line, in quotes.',
    );
  let own: unknown;
  try {
    own = typeof sandpen === 'string' ? parse(sandpen, { logLevel: 'error' }) : sandpen;
    // An alias can make a cycle, which no JSON holds.
    JSON.stringify(own);
  } catch (error) {
    throw refuse(` cannot be read: ${messageOf(error).split('\n')[0]}`);
  }
  if (own !== undefined && !isMap(own)) throw refuse(' must be a map, with its fields indented under it.');
  const result = Declaration.safeParse({ ...(typeof entry === 'string' && { entry }), ...own });
  if (result.success) return result.data;
  const [{ path = [], message = '' } = {}] = result.error.issues;
  throw refuse(`${path.map((part) => `.${String(part)}`).join('')}: ${message}`);
}
