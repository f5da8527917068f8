import { networkInterfaces } from 'node:os';
import ipaddr from 'ipaddr.js';

export interface AddressPolicy {
  /** Ranges that the operator has opened. */
  allowPrivate: readonly string[];
  /** Ranges that look public, and belong to the operator's own network. */
  privateRanges: readonly string[];
  /** This host's addresses, which may well be public ones. */
  ownAddresses: readonly string[];
  ownPorts: readonly number[];
}

type Address = ipaddr.IPv4 | ipaddr.IPv6;

const GLOBAL_IPV6 = ipaddr.parseCIDR('2000::/3');

/** An IPv4-mapped IPv6 address is parsed as the IPv4 address. */
const parse = (text: string): Address => ipaddr.process(text.replace(/%.*/, ''));

function isIn(address: Address, [base, bits]: [Address, number]): boolean {
  return address.kind() === base.kind() && address.match(base, bits);
}

function rangeOf(address: Address, privateRanges: readonly string[]): string {
  const range = address.range();
  if (range !== 'unicast' || (address.kind() === 'ipv6' && !isIn(address, GLOBAL_IPV6))) return range;
  return privateRanges.some((cidr) => isIn(address, ipaddr.parseCIDR(cidr))) ? 'private' : 'public';
}

export function isPublicAddress(text: string, privateRanges: readonly string[]): boolean {
  return rangeOf(parse(text), privateRanges) === 'public';
}

/** Returns what is wrong with dialling an address, or nothing. `never` means that no setting can allow it. */
export function judgeAddress(
  text: string,
  port: number,
  policy: AddressPolicy,
): { kind: string; never?: true } | undefined {
  const address = parse(text);
  const range = rangeOf(address, policy.privateRanges);
  const isListed = policy.ownAddresses.some((own) => parse(own).toNormalizedString() === address.toNormalizedString());
  const isOwn = isListed || range === 'loopback' || range === 'unspecified';
  if (isOwn && policy.ownPorts.includes(port)) return { kind: "the server's own API", never: true };

  const isPublic = range === 'public';
  if ((isPublic && !isOwn) || policy.allowPrivate.some((cidr) => isIn(address, ipaddr.parseCIDR(cidr))))
    return undefined;
  if (isPublic) return { kind: "an address of the server's host" };
  const names: Record<string, string> = {
    loopback: 'loopback',
    private: 'private',
    uniqueLocal: 'private',
    linkLocal: 'link-local',
  };
  return { kind: `a ${names[range] ?? 'special'} address` };
}

export function isInRange(text: string, cidr: string): boolean {
  return ipaddr.isValid(text) && ipaddr.isValidCIDR(cidr) && isIn(parse(text), ipaddr.parseCIDR(cidr));
}

export function ownAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
}
