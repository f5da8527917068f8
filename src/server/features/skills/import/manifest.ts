import { parse } from 'yaml';
import { messageOf, SandpenError } from '../../../../api/errors.js';
import { Declaration } from '../../../../api/skills.js';
import { sha256 } from '../../../platform/util/ids.js';
import { type Frontmatter, isMap, readFrontmatter } from './frontmatter.js';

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
