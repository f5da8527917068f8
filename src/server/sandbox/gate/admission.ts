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
import type { Door, Pass, Tickets } from './tickets.js';

/** Somebody whom the gate lets in. */
export interface Visitor {
  /** The visit ends when this key does. The public has none. */
  key_id: string | null;
  /** Returns the box once it runs, or says why it may not. */
  awake(): Promise<BoxRow>;
  /** The Host header that the app is to see, in place of the real one. */
  host?: string;
  /** The app speaks TLS itself. */
  tls?: boolean;
}

/** Speaks for those who have no ticket, at the boxes of a higher floor that has passes of its own. */
export interface GateAuthenticator {
  /** Holds such a pass. The app never sees it. */
  header: string;
  /** Returns nothing to leave the matter to the gate. */
  admit(visit: {
    box: BoxRow;
    port: number;
    pass: string | undefined;
    isPublic: boolean;
  }): Promise<Visitor | undefined>;
  /** A refusal at one of its boxes, in the form that its clients know. `code` is the status. */
  reword(door: Door, error: SandpenError): Promise<{ code: number; message: string; hint: string } | undefined>;
}

export function createAdmission(
  { db, clock, settings }: Core,
  boxes: Boxes,
  tickets: Tickets,
  authenticator: GateAuthenticator,
) {
  const boxAt = ({ box_id }: Door) => findLiveBox(db, box_id);

  async function byTicket(candidates: string[], door: Door): Promise<Pass & Actor> {
    for (const ticket of candidates) {
      const pass = await tickets.verify(ticket, door);
      if (!pass) continue;
      const key = await db.selectFrom('keys').selectAll().where('id', '=', pass.key_id).executeTakeFirst();
      const box = await boxAt(door);
      if (key && box && !refusalOf(key, clock.now())) return { ...pass, org_id: box.org_id };
    }
    const problem =
      candidates.length > 0 ? 'The ticket is not for this port, or has ended.' : 'This port needs a ticket.';
    throw new SandpenError('unauthorized', problem, `Get a link: sandpen box url ${door.box_id} ${door.port}`);
  }

  /** Every user of a machine can reach its loopback, so a private server must still ask who is calling. */
  async function requireMayVisitAnonymously(socket: Socket, { box_id, port }: Door): Promise<void> {
    if (settings['public-ports'] === 'on' || (await isFromOwnUser(socket))) return;
    throw new SandpenError(
      'unauthorized',
      "This port needs a ticket, since the request is not from the server's own user.",
      `Get a link: sandpen box url ${box_id} ${port}\nOr let everybody in: start the server with --public-ports on`,
    );
  }

  async function admit({ method, headers, socket }: IncomingMessage, door: Door): Promise<Visitor> {
    const asVisitor = (actor: Actor) => ({ key_id: actor.key_id, awake: () => boxes.awake(actor, door.box_id) });
    const ticketed = byTicket(ticketsIn(method, headers), door);
    const holder = await ticketed.catch(ignore('unauthorized'));
    if (holder) return asVisitor(holder);

    const box = await boxAt(door);
    if (box) {
      // The server may have been private when the box was made, and be so no longer.
      const isPublic = settingsOf(box).publicPorts === true && allowsPublicPorts(settings);
      const ushered = await authenticator.admit({
        box,
        port: door.port,
        pass: headers[authenticator.header]?.toString(),
        isPublic,
      });
      const visitor = ushered ?? (isPublic ? asVisitor(theServer(box)) : undefined);
      if (visitor?.key_id === null) await requireMayVisitAnonymously(socket, door);
      if (visitor) return visitor;
    }
    return ticketed.then(asVisitor);
  }

  return { byTicket, admit };
}
