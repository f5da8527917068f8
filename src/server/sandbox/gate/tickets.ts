import { jwtVerify, SignJWT } from 'jose';
import type { Clock } from '../../platform/core.js';

export interface BoxPort {
  box_id: string;
  port: number;
}

export interface TicketClaims {
  /** The key that minted it. The ticket ends when that does. */
  key_id: string;
  expires_at: number;
}

export interface Tickets {
  sign(boxPort: BoxPort, claims: TicketClaims): Promise<string>;
  /** Returns nothing unless the ticket is ours, for this port, and has time left. */
  verify(ticket: string, boxPort: BoxPort): Promise<TicketClaims | undefined>;
}

export const TICKET_PREFIX = 'spg_';

export function createTickets(key: Uint8Array, clock: Clock): Tickets {
  const audienceOf = ({ box_id, port }: BoxPort) => `${port}-${box_id}`;
  return {
    async sign(boxPort, { key_id, expires_at }) {
      const claims = { aud: audienceOf(boxPort), sub: key_id, exp: expires_at / 1000 };
      return `${TICKET_PREFIX}${await new SignJWT(claims).setProtectedHeader({ alg: 'HS256' }).sign(key)}`;
    },
    async verify(ticket, boxPort) {
      if (!ticket.startsWith(TICKET_PREFIX)) return undefined;
      const options = { algorithms: ['HS256'], audience: audienceOf(boxPort), currentDate: new Date(clock.now()) };
      const verified = await jwtVerify(ticket.slice(TICKET_PREFIX.length), key, options).catch(() => undefined);
      const { sub, exp = 0 } = verified?.payload ?? {};
      // jose counts in whole seconds.
      return sub && exp * 1000 > clock.now() ? { key_id: sub, expires_at: exp * 1000 } : undefined;
    },
  };
}
