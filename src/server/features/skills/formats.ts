import { posix } from 'node:path';
import type { Format } from '../../../api/skills.js';

/** By extension. The first for a type is the one that an output gets. `.txt` says nothing of what a file holds. */
const TYPES = new Map(
  Object.entries({
    '.json': 'application/json',
    '.jsonl': 'application/x-ndjson',
    '.ndjson': 'application/x-ndjson',
    '.csv': 'text/csv',
    '.tsv': 'text/tab-separated-values',
    '.md': 'text/markdown',
    '.html': 'text/html',
    '.xml': 'application/xml',
    '.yaml': 'application/yaml',
    '.yml': 'application/yaml',
    '.pdf': 'application/pdf',
    '.zip': 'application/zip',
    '.tar': 'application/x-tar',
    '.gz': 'application/gzip',
    '.png': 'image/png',
    '.jpg': 'image/jpeg',
    '.jpeg': 'image/jpeg',
    '.svg': 'image/svg+xml',
    '.docx': 'application/vnd.openxmlformats-officedocument.wordprocessingml.document',
    '.xlsx': 'application/vnd.openxmlformats-officedocument.spreadsheetml.sheet',
    '.pptx': 'application/vnd.openxmlformats-officedocument.presentationml.presentation',
  }),
);

export function typesOf({ media_type }: Format): string[] {
  return media_type?.split(/, */) ?? [];
}

/** What a file's name says of it. */
export function formatOfName(name: string): Format {
  return { media_type: TYPES.get(posix.extname(name).toLowerCase()) ?? null, schema: null };
}

/** The next skill may look at the extension. With none declared, the first bytes decide. */
export function extensionOf(format: Format, head: Buffer): string {
  const [declared] = typesOf(format);
  const known = [...TYPES].find(([, type]) => type === declared)?.[0];
  if (known) return known;
  if (head.includes(0)) return '.bin';
  return !declared && /^\s*(\{\s*["}]|\[\s*([[\]{"]|-?[\d.]+\s*[,\]]))/.test(head.toString()) ? '.json' : '.txt';
}

function takes(wanted: string, given: string): boolean {
  if ([wanted, given].some((type) => type === '*/*' || type === 'application/octet-stream')) return true;
  if (wanted === 'text/plain' || wanted === 'text/*') return /^text\/|json$|xml$|yaml$/.test(given);
  const [kind, subtype] = wanted.split('/');
  const [givenKind, givenSubtype] = given.split('/');
  if (kind !== givenKind) return false;
  return subtype === '*' || givenSubtype === '*' || subtype === givenSubtype || given.endsWith(`+${subtype}`);
}

function fieldOf(schema: unknown, name: string): unknown {
  return typeof schema === 'object' && schema !== null ? Reflect.get(schema, name) : undefined;
}

function listOf(value: unknown): string[] {
  return [value ?? []].flat().map(String);
}

/** Only what no value could reconcile. Whatever else is wrong shows when the value is checked. */
function schemaClash(given: unknown, wanted: unknown, at: string): string | undefined {
  if (!given || !wanted) return undefined;
  const [gives = [], wants = []] = [given, wanted].map((schema) => listOf(fieldOf(schema, 'type')));
  const loosely = (types: string[]) => types.map((type) => (type === 'integer' ? 'number' : type));
  if (gives.length > 0 && wants.length > 0 && !loosely(gives).some((type) => loosely(wants).includes(type))) {
    return `takes ${wants.join(' or ')} at ${at}, and would get ${gives.join(' or ')}`;
  }
  const isClosed = fieldOf(given, 'additionalProperties') === false && !fieldOf(given, 'patternProperties');
  for (const name of listOf(fieldOf(wanted, 'required'))) {
    const [from, to] = [given, wanted].map((schema) => fieldOf(fieldOf(schema, 'properties'), name));
    if (from === undefined && isClosed) return `needs ${at}.${name}, and would not get it`;
    const clash = schemaClash(from, to, `${at}.${name}`);
    if (clash) return clash;
  }
  return schemaClash(fieldOf(given, 'items'), fieldOf(wanted, 'items'), `${at}[]`);
}

/** Why a skill that wants one format cannot take another, in words that follow its name. */
export function clashOf(given: Format, wanted: Format): string | undefined {
  const gives = typesOf(given);
  const wants = typesOf(wanted);
  if (gives.length > 0 && wants.length > 0 && !gives.some((type) => wants.some((want) => takes(want, type)))) {
    return `takes ${wants.join(' or ')}, and would get ${gives.join(' or ')}`;
  }
  return schemaClash(given.schema, wanted.schema, '$');
}
