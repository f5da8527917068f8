import type { Socket } from 'node:net';
import { hasCode, SandpenError } from '../../../api/errors.js';
import type { Destination } from '../../../api/hosts.js';
import type { Platform } from '../../platform/index.js';
import { boxOfToken, type Firewall } from './firewall.js';
import { type Attempt, logAttempt } from './log.js';
import { deniedFor, type Policy, refusalOf } from './policy.js';

/** `avoided` are the ranges that it was first dialled around. */
type Reached = Destination & { avoided?: string[] };

/** Which address a connection has is not always known, so a range that is denied later counts against it. */
export function isStillAllowed(policy: Policy, { avoided, ...to }: Reached): boolean {
  return !refusalOf(policy, to) && (!avoided || deniedFor(policy, to).every((range) => avoided.includes(range)));
}

/** One connection from a box. */
export class Visit {
  readonly token: string;
  readonly socket: Socket;
  /** Where it has led so far. It stays open only while all of these are allowed. */
  readonly destinations = new Map<string, Reached>();
  readonly #platform: Platform;
  readonly #firewall: Firewall;

  constructor(platform: Platform, firewall: Firewall, token: string, socket: Socket) {
    this.token = token;
    this.socket = socket;
    this.#platform = platform;
    this.#firewall = firewall;
  }

  /** Returns the box's policy if it allows the destination, and otherwise logs and throws the refusal. */
  async admit(to: { host: string; port?: number }): Promise<Policy> {
    const { host, port } = to;
    // Before the policy is read, so that a change which comes in between finds it.
    const reached: Reached = this.destinations.get(`${host}:${port}`) ?? { host, port: port ?? 0 };
    if (port) this.destinations.set(`${host}:${port}`, reached);
    const policy = await this.#firewall.policyOf(this.token);
    if (!policy) throw new SandpenError('refused', 'Sandpen refused this: the box is not running.');
    reached.avoided ??= deniedFor(policy, reached);
    const refusal = refusalOf(policy, to);
    if (!refusal) return policy;
    this.destinations.delete(`${host}:${port}`);
    return this.refuse(to, refusal);
  }

  async refuse(to: Attempt, refusal: SandpenError): Promise<never> {
    await this.log({ ...to, refusal });
    throw refusal;
  }

  /** Logs a refusal of the dialler's, which may know better than the rules. */
  dial<Result>(to: Destination, dialling: Promise<Result>): Promise<Result> {
    return dialling.catch((error) => (hasCode(error, 'refused') ? this.refuse(to, error) : Promise.reject(error)));
  }

  log(attempt: Attempt): Promise<void> {
    return logAttempt(this.#platform, boxOfToken(this.token), attempt);
  }
}
