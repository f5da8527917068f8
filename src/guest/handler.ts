import type { Channel } from '../protocol/channel.js';
import type { GuestOp, GuestRequests } from '../protocol/guest.js';

/** What a handler returns is the last message on its channel. Returning nothing means `done`. */
export type Handlers<Op extends GuestOp> = {
  [Each in Op]: (request: GuestRequests[Each], channel: Channel) => Promise<object | undefined> | Promise<void>;
};
