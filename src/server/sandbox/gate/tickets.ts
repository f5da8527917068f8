import { jwtVerify, SignJWT } from 'jose';
import type { Clock } from '../../platform/core.js';

/** One port of one box. */
export interface Door {
  box_id: string;
  port: number;
}

export interface Pass {
  /** The key that minted it. The ticket ends when that does. */
  key_id: string;
  expires_at: number;
}

export interface Tickets {
  sign(door: Door, pass: Pass): Promise<string>;
  /** Returns nothing unless the ticket is ours, for this door, and has time left. */
  verify(ticket: string, door: Door): Promise<Pass | undefined>;
}

export const TICKET_PREFIX = 'spg_';

export function createTickets(key: Uint8Array, clock: Clock): Tickets {
  const audienceOf = ({ box_id, port }: Door) => `${port}-${box_id}`;
  return {
    async sign(door, { key_id, expires_at }) {
      const claims = { aud: audienceOf(door), sub: key_id, exp: expires_at / 1000 };
      return `${TICKET_PREFIX}${await new SignJWT(claims).setProtectedHeader({ alg: 'HS256' }).sign(key)}`;
    },
    async verify(ticket, door) {
      if (!ticket.startsWith(TICKET_PREFIX)) return undefined;
      const options = { algorithms: ['HS256'], audience: audienceOf(door), currentDate: new Date(clock.now()) };
      const verified = await jwtVerify(ticket.slice(TICKET_PREFIX.length), key, options).catch(() => undefined);
      const { sub, exp = 0 } = verified?.payload ?? {};
      // jose counts in whole seconds.
      return sub && exp * 1000 > clock.now() ? { key_id: sub, expires_at: exp * 1000 } : undefined;
    },
  };
}
