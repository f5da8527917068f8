import { SandpenError } from '../../../api/errors.js';
import {
  allows,
  type Destination,
  hostOf,
  limitsAt,
  mayReceive,
  placeOf,
  portsOf,
  ruleFor,
} from '../../../api/hosts.js';
import { isLimited, METHODS } from '../../../api/request-rules.js';
import { mayBePeer } from '../../../protocol/peers.js';
import { type Header, rewrite } from '../../platform/net/headers.js';
import { sha256 } from '../../platform/util/ids.js';
import type { StoredSecret } from '../../resources/vault/index.js';
import { shownPath } from './log.js';
import type { Asked } from './request.js';

const PLACEHOLDER = /sandpen-placeholder-[\da-f]{24}/g;

/** All that decides what one box may reach. */
export interface Policy {
  /** The box's name in hints. A throwaway has none, since it is gone before anybody could change its rules. */
  label: string | undefined;
  isBuildStep?: boolean;
  /** With each set's hosts in its place. */
  allow: string[];
  deny: string[];
  secrets: StoredSecret[];
  headers: { host: string; reveal(): Record<string, string> }[];
  maxAllow: string[];
  /** The set that would open a destination, or lead to its mirror, unless the box has that set. */
  setFor(to: Destination): string | undefined;
}

export function rulesOf({ allow, secrets }: Policy): string[] {
  return [...new Set([...allow, ...secrets.flatMap(({ hosts }) => hosts)])];
}

/** What a connection carries: a request, or bytes that the proxy does not read. */
export type Use = Asked | 'bytes';

/** Whether the rules allow anything at a destination. */
const reaches = (rules: string[], to: Destination): boolean => limitsAt(rules, to).length > 0;

/** The narrowest rule that allows a request. */
export function ruleForRequest(to: Destination, { method = '', path, fetches }: Asked): string {
  if (fetches !== undefined) return `FETCH ${ruleFor(to)}${fetches}`;
  // A rule holds neither of these, so it ends before them.
  const prefix = path?.replace(/[,'*].*|(?<=^.{500}).+/, '*') ?? '';
  return `${METHODS.includes(method) && method !== 'FETCH' ? `${method} ` : ''}${ruleFor(to)}${prefix}`;
}

function whyNot({ method, path }: Asked): string {
  if (path === undefined) return 'its path could be read as another, which no rule allows';
  return method === undefined
    ? 'it names another method, or has a form that could, and no rule allows every method'
    : 'no rule allows it';
}

const quoted = (rule: string): string => (/^[\w.:-]+$/.test(rule) ? rule : `'${rule}'`);

/**
 * The refusal of what the policy forbids. With no use, it asks whether anything is allowed at the destination. With no
 * port either, the host's name was only looked up.
 */
export function refusalOf(
  policy: Policy,
  { host, port }: { host: string; port?: number },
  use?: Use,
): SandpenError | undefined {
  const to = { host, port: port ?? portsOf(rulesOf(policy), host)[0] ?? 443 };
  const request = use === 'bytes' ? undefined : use;
  const passes = (rules: string[]) => (use ? allows(rules, to, request) : reaches(rules, to));
  function refuse(why: string, hint: string): SandpenError {
    const place = port ? `${host}:${port}` : host;
    const what = request ? `${shownPath(request.written.method)} ${place}${shownPath(request.written.path)}` : place;
    return new SandpenError('refused', `Sandpen refused ${what}: ${why}.`, hint);
  }

  if (!policy.maxAllow.includes('*') && !passes(policy.maxAllow))
    return refuse('this server lets no box reach it', "The server's operator can add it to --max-allow.");
  if (passes(rulesOf(policy))) return undefined;
  const ofBox = policy.label ? `sandpen box network ${policy.label} --add` : 'sandpen run';
  const command = policy.isBuildStep ? 'sandpen build' : ofBox;
  const rule = quoted(request ? ruleForRequest(to, request) : ruleFor(to));
  const allowIt = `Allow it: ${command} --allow ${rule}`;
  if (use) return refuse(request ? whyNot(request) : 'its rules allow only HTTP', allowIt);
  const set = policy.setFor(to);
  if (set)
    return refuse(
      'no rule allows it',
      `Allow this host alone with --allow ${rule}, or its set: ${command} --allow ${set}`,
    );
  return refuse(
    'no rule allows it',
    mayBePeer(host) ? `If it is a box, give both the same --network. ${allowIt}` : allowIt,
  );
}

/** Whether anything about a destination goes by method or path. */
export function hasRequestRules({ allow, maxAllow, secrets, headers }: Policy, to: Destination): boolean {
  const forCredentials = [...secrets.flatMap(({ hosts }) => hosts), ...headers.map(({ host }) => host)];
  return [...limitsAt([...allow, ...maxAllow], to), ...limitsAt(forCredentials, to, null)].some(isLimited);
}

/** The secrets that the proxy may put into a request. */
export function secretsFor({ secrets }: Policy, to: Destination, request: Asked): StoredSecret[] {
  return secrets.filter(({ plain, hosts }) => !plain && mayReceive(hosts, to, request));
}

export function headersFor({ headers }: Policy, to: Destination, request: Asked): Policy['headers'] {
  return headers.filter(({ host }) => mayReceive([host], to, request));
}

/** Whether some request to a destination may get a secret or a header. */
export function getsCredentials({ secrets, headers }: Policy, to: Destination): boolean {
  const hosts = [...secrets.flatMap(({ plain, hosts }) => (plain ? [] : hosts)), ...headers.map(({ host }) => host)];
  return mayReceive(hosts.map(placeOf), to);
}

const isStar = (rule: string): boolean => hostOf(rule) === '*';

/** The policy at a denied address, where only the rules that name a host count. */
export function withoutStars(policy: Policy): Policy {
  return { ...policy, allow: policy.allow.filter((rule) => !isStar(rule)) };
}

/** The denied address ranges that apply to a destination: none, unless `*` is what allows some of its traffic. */
export function deniedFor(policy: Policy, to: Destination): string[] {
  const needsStar = reaches(policy.allow.filter(isStar), to) && !allows(rulesOf(withoutStars(policy)), to);
  return needsStar ? policy.deny : [];
}

/** Whether what is allowed at a destination depends on its address: a limited rule names it, and `*` allows the rest. */
export function dependsOnAddress(policy: Policy, to: Destination): boolean {
  return deniedFor(policy, to).length > 0 && reaches(rulesOf(withoutStars(policy)), to);
}

/** A placeholder depends on the name alone, so one that a box has saved in a file still works after a wake or a fork. */
export function placeholderOf(name: string): string {
  return `sandpen-placeholder-${sha256(name).slice(0, 24)}`;
}

/** Swaps the placeholders of `secrets` for their values. `used` names those that were found. */
export function inject(
  headers: Header[],
  secrets: Pick<StoredSecret, 'name' | 'reveal'>[],
): { headers: Header[]; used: string[] } {
  const byPlaceholder = new Map(secrets.map((secret) => [placeholderOf(secret.name), secret]));
  const used = new Set<string>();

  // Node holds a header as one character for each byte.
  const swap = (text: string) =>
    text.replace(PLACEHOLDER, (placeholder) => {
      const secret = byPlaceholder.get(placeholder);
      if (!secret) return placeholder;
      used.add(secret.name);
      return Buffer.from(secret.reveal()).toString('latin1');
    });

  const swapped = rewrite(headers, (name, value) => {
    if (name === 'host' || name.startsWith(':')) return value;
    const [, scheme, encoded] = /^(Basic +)([A-Za-z0-9+/]+=*)$/i.exec(value) ?? [];
    if (!encoded) return swap(value);
    const pair = Buffer.from(encoded, 'base64').toString('latin1');
    const real = swap(pair);
    return real === pair ? value : `${scheme}${Buffer.from(real, 'latin1').toString('base64')}`;
  });
  return { headers: swapped, used: [...used].sort() };
}

/** Each added header replaces those of its name. Of two added headers with one name, the later wins. */
export function setHeaders(headers: Header[], added: Header[]): Header[] {
  const byName = new Map(added.map((header) => [header[0].toLowerCase(), header]));
  return [...headers.filter(([name]) => !byName.has(name.toLowerCase())), ...byName.values()];
}
