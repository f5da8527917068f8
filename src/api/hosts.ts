import { SandpenError } from './errors.js';
import {
  isLimited,
  isLimitWithin,
  type Limit,
  METHODS,
  normalizeLimit,
  permits,
  type Request,
} from './request-rules.js';

// A rule is `HOST` or `HOST:PORT`, where HOST is a name, `*.name`, an address (IPv6 in brackets), a range of
// IPv4 addresses or `*`. Or it is the name of a set, whose hosts only the server knows. Methods before it and a
// path after it limit it to some requests.

export interface Destination {
  host: string;
  port: number;
}

export const HOST_SETS = [
  '@apk',
  '@apt',
  '@crates',
  '@docker',
  '@github',
  '@go',
  '@maven',
  '@npm',
  '@pypi',
  '@rubygems',
] as const;
export type HostSetName = (typeof HOST_SETS)[number];

const WEB_PORTS = [80, 443];
/** Far more than any name takes. Punycode's time grows with the square of a name's length. */
const MAX_WRITTEN_LENGTH = 1024;
const NAME = /^(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$/;

/** The one spelling of a host, as a URL has it: so `0x7f.1` is `127.0.0.1` before any rule or check sees it. */
export function normalizeHost(text: string): string | undefined {
  if (text.length > MAX_WRITTEN_LENGTH) return undefined;
  if (/[\s/\\?#@%]/.test(text) || !/^(\[.*\]|[^:]+)$/.test(text) || !URL.canParse(`http://${text}`)) return undefined;
  const host = new URL(`http://${text}`).hostname.replace(/\.$/, '');
  return NAME.test(host) || host.startsWith('[') ? host : undefined;
}

function split(text: string): { host: string; port: number | undefined } {
  const [, host = text, port] = /^(\[.*\]|[^:]*):(\d{1,5})$/.exec(text) ?? [];
  return { host, port: port === undefined ? undefined : Number(port) };
}

/** A rule's methods and path, and its place: what stands between them. */
function partsOf(rule: string): Limit & { place: string } {
  const [, methods, rest = rule] = /^([a-z]+(?:\s*,\s*[a-z]+)*)\s+(\S+)$/i.exec(rule) ?? [];
  // The slash of a range starts no path.
  const slash = /^[\d.*]+\/\d+(:\d+)?$/.test(rest) ? -1 : rest.indexOf('/');
  return {
    methods: methods?.split(/\s*,\s*/),
    place: slash < 0 ? rest : rest.slice(0, slash),
    path: slash < 0 ? undefined : rest.slice(slash),
  };
}

/** A rule without its methods and path. */
export const placeOf = (rule: string): string => partsOf(rule).place;

/** The same rule for another place. */
export function movedTo(rule: string, place: string): string {
  return ruleOf(place, partsOf(rule));
}

function ruleOf(place: string, { methods, path = '' }: Limit): string {
  return `${methods ? `${methods} ` : ''}${place}${path}`;
}

const isPort = (port: number): boolean => port >= 1 && port <= 65_535;

export function parseDestination(text: string, usualPort?: number): Destination | undefined {
  const { host: given, port = usualPort ?? 0 } = split(text);
  const host = normalizeHost(given);
  return host && isPort(port) ? { host, port } : undefined;
}

/** An IPv4 address or range, as its prefix of bits. */
function prefixOf(host: string): string | undefined {
  const [, address, length = '32'] = /^((?:\d{1,3}\.){3}\d{1,3})(?:\/(\d{1,2}))?$/.exec(host) ?? [];
  if (!address || normalizeHost(address) !== address || Number(length) > 32) return undefined;
  const bits = address.split('.').map((byte) => Number(byte).toString(2).padStart(8, '0'));
  return bits.join('').slice(0, Number(length));
}

function isRange(host: string): boolean {
  return host.includes('/') && prefixOf(host) !== undefined;
}

function normalizeSet(text: string): HostSetName {
  const found = HOST_SETS.find((name) => name === text.toLowerCase());
  if (found) return found;
  const message = `${JSON.stringify(text.slice(0, 300))} is not a set of hosts.`;
  throw new SandpenError('invalid_request', message, `The sets are ${HOST_SETS.join(', ')}.`);
}

export function normalizeRule(text: string): string {
  const { place, ...limit } = partsOf(text.trim());
  const normal = place.startsWith('@') ? normalizeSet(place) : normalizePlace(place, text);
  const rule = ruleOf(normal, normalizeLimit(limit));
  // `0x7f.1/8` would turn from a host and a path into a range.
  if (placeOf(rule) !== normal) throw notHost(text);
  return rule;
}

function notHost(text: string): SandpenError {
  const hint = "Give one host, with no scheme: example.com, *.example.com, example.com:22 or 'GET example.com/docs/*'";
  return new SandpenError('invalid_request', `${JSON.stringify(text.slice(0, 300))} is not a host.`, hint);
}

function normalizePlace(place: string, text: string): string {
  // The rule was split at its space, and its host alone would allow every method.
  if (METHODS.includes(place.toUpperCase())) throw notHost(text);
  const { host: given, port } = split(place);
  const wildcard = given.startsWith('*.') ? '*.' : '';
  const host = given === '*' || isRange(given) ? given : normalizeHost(given.slice(wildcard.length));
  if (host && (port === undefined || isPort(port)) && !(wildcard && isAddress(host))) {
    return `${wildcard}${host}${port === undefined ? '' : `:${port}`}`;
  }
  throw notHost(text);
}

export function isAddress(host: string): boolean {
  return /^(\[|[\d.]+$)/.test(host);
}

/** `host` may be a wildcard or a range itself. `*.example.com` matches at any depth, and not `example.com`. */
function matches(pattern: string, host: string): boolean {
  if (isRange(pattern)) return prefixOf(host)?.startsWith(prefixOf(pattern) ?? '') ?? false;
  return pattern === '*' || pattern === host || (pattern.startsWith('*.') && host.endsWith(pattern.slice(1)));
}

export function hostOf(rule: string): string {
  return split(placeOf(rule)).host;
}

/** The ports on which the rules allow anything at a host. */
export function portsOf(rules: readonly string[], host: string): number[] {
  const found = rules.map((rule) => split(placeOf(rule))).filter((rule) => matches(rule.host, host));
  return [...new Set(found.flatMap(({ port }) => port ?? WEB_PORTS))];
}

/** The limits of the rules that cover a destination. `usualPorts` are those of a rule that names none; null for all. */
export function limitsAt(rules: readonly string[], to: Destination, usualPorts: number[] | null = WEB_PORTS): Limit[] {
  return rules.map(partsOf).filter(({ place }) => {
    const { host, port } = split(place);
    return matches(host, to.host) && (port === undefined ? (usualPorts?.includes(to.port) ?? true) : port === to.port);
  });
}

const admits = (limits: Limit[], request?: Request): boolean =>
  limits.some((limit) => (request ? permits(limit, request) : !isLimited(limit)));

/** With no request, whether they allow all that could be sent there. */
export function allows(rules: readonly string[], to: Destination, request?: Request): boolean {
  return admits(limitsAt(rules, to), request);
}

/** Whether `rules` allow all that one more would. */
export function isCovered(rules: readonly string[], rule: string): boolean {
  const host = hostOf(rule);
  return portsOf([rule], host).every((port) => isLimitWithin(limitsAt(rules, { host, port }), partsOf(rule)));
}

/** The same for a key's or the server's bounds, in which `*` stands for every port too. */
export function isWithin(bounds: readonly string[], rule: string): boolean {
  return bounds.includes('*') || isCovered(bounds, rule);
}

/** Whether a rule is `*`, a range or a set. A credential for such a rule could go to a host that nobody has named. */
export function isOpenEnded(rule: string): boolean {
  const host = hostOf(rule);
  return host === '*' || host.startsWith('@') || isRange(host);
}

/** A secret's host with no port may receive it on any port that the box is allowed. With no request, in every request. */
export function mayReceive(secretHosts: readonly string[], to: Destination, request?: Request): boolean {
  return admits(limitsAt(secretHosts, to, null), request);
}

/** The shortest rule that allows a destination. */
export function ruleFor({ host, port }: Destination): string {
  return WEB_PORTS.includes(port) ? host : `${host}:${port}`;
}
