import { SandpenError } from '../../../api/errors.js';
import { parseDestination } from '../../../api/hosts.js';
import { DIGEST } from './formats.js';

const HUB = 'docker.io';
const HUB_API = 'registry-1.docker.io';
const COMPONENT = /^[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const REPOSITORY_LENGTH = 255;

export interface Reference {
  /** The host to ask, with its port if one was given. */
  registry: string;
  repository: string;
  /** The digest if there is one, and otherwise the tag. */
  version: string;
  /** The one spelling of all the references that mean this. */
  canonical: string;
}

/** Reads `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]` as Docker does. */
export function parseReference(text: string): Reference | undefined {
  const [, name = '', tag = 'latest', digest] = /^([^@]+?)(?::([^:/@]*))?(?:@(.*))?$/s.exec(text) ?? [];
  const parts = name.split('/');
  const namesRegistry = parts.length > 1 && /[.:A-Z]|^localhost$/.test(parts[0] ?? '');
  const host = namesRegistry ? normalizeRegistry(parts.shift() ?? '') : HUB;
  if (host === HUB && parts.length === 1) parts.unshift('library');
  const repository = parts.join('/');

  if (!host || repository.length > REPOSITORY_LENGTH || !parts.every((part) => COMPONENT.test(part))) return undefined;
  if (!TAG.test(tag) || (digest !== undefined && !DIGEST.test(digest))) return undefined;
  return {
    registry: host === HUB ? HUB_API : host,
    repository,
    version: digest ?? tag,
    canonical: `${host}/${repository}${digest ? `@${digest}` : `:${tag}`}`,
  };
}

function normalizeRegistry(text: string): string | undefined {
  const to = parseDestination(text, 443);
  if (!to) return undefined;
  // With no port, a bare name would be read as part of a repository.
  const needsPort = to.port !== 443 || !/[.:]|^localhost$/.test(to.host);
  const host = needsPort ? `${to.host}:${to.port}` : to.host;
  return [HUB_API, 'index.docker.io'].includes(host) ? HUB : host;
}

export function requireReference(text: string): Reference {
  const reference = parseReference(text);
  if (reference) return reference;
  throw new SandpenError(
    'invalid_request',
    // What comes before an @ may be a password.
    `${text.includes('@') ? 'That' : JSON.stringify(text.slice(0, 200))} is not an image's name.`,
    'Give [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case and no scheme: debian:12',
  );
}
