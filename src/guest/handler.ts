import type { Channel } from '../protocol/channel.js';
import type { GuestOp, GuestRequests, LastReply } from '../protocol/guest.js';
import type { Connection } from './connection.js';

type Result<Op extends GuestOp> = LastReply<Op> extends Record<string, never> ? Promise<void> : Promise<LastReply<Op>>;

/**
 * What a handler returns is the last message on its channel. Returning nothing means `done`. A handler that has more
 * to do after that message calls `sendDone` instead.
 */
export type Handlers<Op extends GuestOp> = {
  [Each in Op]: (request: GuestRequests[Each], channel: Channel<Connection>, sendDone: () => void) => Result<Each>;
};
