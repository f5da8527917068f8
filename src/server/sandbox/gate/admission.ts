import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { ignore, SandpenError } from '../../../api/errors.js';
import { type Actor, theServer } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { isFromOwnUser } from '../../platform/net/peer.js';
import { refusalOf } from '../../resources/auth/keys.js';
import type { Boxes } from '../boxes/index.js';
import { findLiveBox, settingsOf } from '../boxes/rows.js';
import { allowsPublicPorts } from '../boxes/settings.js';
import { ticketsIn } from './browser.js';
import type { BoxPort, TicketClaims, Tickets } from './tickets.js';

/** Who a request at the gate comes from, and how to forward it. */
export interface Principal {
  /** The request's connection is closed when this key ends. An anonymous request has none. */
  key_id: string | null;
  /** Returns the box once it runs, or says why it may not. */
  awake(): Promise<BoxRow>;
  /** The Host header that the app is to see, in place of the real one. */
  host?: string;
  /** The app speaks TLS itself. */
  tls?: boolean;
}

/** Lets a frontend, such as E2B's, authenticate requests that have no ticket, with tokens of its own. */
export interface GateAuthenticator {
  /** The header that carries such a token. The app never sees it. */
  header: string;
  /** Returns nothing to leave the matter to the gate. */
  admit(request: {
    box: BoxRow;
    port: number;
    token: string | undefined;
    isPublic: boolean;
  }): Promise<Principal | undefined>;
  /** Rewrites an error for the frontend's clients, if the box is one of its own. `code` is the HTTP status. */
  reword(boxPort: BoxPort, error: SandpenError): Promise<{ code: number; message: string; hint: string } | undefined>;
}

export function createAdmission(
  { db, clock, settings }: Pick<Core, 'db' | 'clock' | 'settings'>,
  boxes: Boxes,
  tickets: Tickets,
  authenticator: GateAuthenticator,
) {
  const boxAt = ({ box_id }: BoxPort) => findLiveBox(db, box_id);

  async function byTicket(candidates: string[], boxPort: BoxPort): Promise<TicketClaims & Actor> {
    for (const ticket of candidates) {
      const claims = await tickets.verify(ticket, boxPort);
      if (!claims) continue;
      const key = await db.selectFrom('keys').selectAll().where('id', '=', claims.key_id).executeTakeFirst();
      const box = await boxAt(boxPort);
      if (key && box && !refusalOf(key, clock.now())) return { ...claims, org_id: box.org_id };
    }
    const problem =
      candidates.length > 0 ? 'The ticket is not for this port, or has ended.' : 'This port needs a ticket.';
    throw new SandpenError('unauthorized', problem, `Get a link: sandpen box url ${boxPort.box_id} ${boxPort.port}`);
  }

  /** Every user of a machine can reach its loopback, so a private server must still ask who is calling. */
  async function requireAnonymousAccess(socket: Socket, { box_id, port }: BoxPort): Promise<void> {
    if (settings['public-ports'] === 'on' || (await isFromOwnUser(socket))) return;
    throw new SandpenError(
      'unauthorized',
      "This port needs a ticket, since the request is not from the server's own user.",
      `Get a link: sandpen box url ${box_id} ${port}\nOr let everybody in: start the server with --public-ports on`,
    );
  }

  async function admit({ method, headers, socket }: IncomingMessage, boxPort: BoxPort): Promise<Principal> {
    const principalOf = (actor: Actor) => ({ key_id: actor.key_id, awake: () => boxes.awake(actor, boxPort.box_id) });
    const ticketed = byTicket(ticketsIn(method, headers), boxPort);
    const holder = await ticketed.catch(ignore('unauthorized'));
    if (holder) return principalOf(holder);

    const box = await boxAt(boxPort);
    if (box) {
      // The server may have been private when the box was made, and be so no longer.
      const isPublic = settingsOf(box).publicPorts === true && allowsPublicPorts(settings);
      const authenticated = await authenticator.admit({
        box,
        port: boxPort.port,
        token: headers[authenticator.header]?.toString(),
        isPublic,
      });
      const principal = authenticated ?? (isPublic ? principalOf(theServer(box)) : undefined);
      if (principal?.key_id === null) await requireAnonymousAccess(socket, boxPort);
      if (principal) return principal;
    }
    return ticketed.then(principalOf);
  }

  return { byTicket, admit };
}
