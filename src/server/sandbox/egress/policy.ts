import { SandpenError } from '../../../api/errors.js';
import { allows, type Destination, hostOf, isWithin, mayReceive, ruleFor } from '../../../api/hosts.js';
import type { StoredSecret } from '../../resources/vault/index.js';

/** All that decides what one box may reach. */
export interface Policy {
  /** The box's name in hints. A throwaway has none, since it is gone before anybody could change its rules. */
  label: string | undefined;
  allow: string[];
  deny: string[];
  secrets: StoredSecret[];
  headers: { host: string; reveal(): Record<string, string> }[];
  maxAllow: string[];
}

export function rulesOf({ allow, secrets }: Policy): string[] {
  return [...new Set([...allow, ...secrets.flatMap(({ hosts }) => hosts)])];
}

/** With no port, the name was only looked up. */
export function refusalOf(policy: Policy, { host, port }: { host: string; port?: number }): SandpenError | undefined {
  const to = { host, port: port ?? 443 };
  const refuse = (why: string, hint: string) =>
    new SandpenError('refused', `Sandpen refused ${port ? `${host}:${port}` : host}: ${why}.`, hint);
  if (!isWithin(policy.maxAllow, `${host}:${to.port}`)) {
    return refuse('this server lets no box reach it', "The server's operator can add it to --max-allow.");
  }
  if (allows(rulesOf(policy), to)) return undefined;
  const rule = host.startsWith('[') ? `'${ruleFor(to)}'` : ruleFor(to);
  const command = policy.label ? `box network ${policy.label} --add --allow ${rule}` : `run --allow ${rule}`;
  return refuse('no rule allows it', `Allow it: sandpen ${command}`);
}

/** The secrets that the proxy may put into requests to a destination. */
export function secretsFor({ secrets }: Policy, to: Destination): StoredSecret[] {
  return secrets.filter(({ plain, hosts }) => !plain && mayReceive(hosts, to));
}

export function headersFor({ headers }: Policy, to: Destination): Policy['headers'] {
  return headers.filter(({ host }) => mayReceive([host], to));
}

/** The denied address ranges that apply to a destination. None do if a rule other than `*` allows it. */
export function deniedFor(policy: Policy, to: Destination): string[] {
  const named = rulesOf(policy).filter((rule) => hostOf(rule) !== '*');
  return allows(named, to) ? [] : policy.deny;
}
