import type { FileEvent } from '../../../api/files.js';
import { guestReplies } from '../../../protocol/guest.js';
import type { GuestCall } from '../boxes/guest-client.js';

/** The events of a `file.watch`. Resolves once the guest watches, so that no later change is missed. */
export async function fileEvents(guestCall: GuestCall): Promise<AsyncGenerator<FileEvent>> {
  await guestCall.expect(guestReplies.done);
  async function* events(): AsyncGenerator<FileEvent> {
    using _ = guestCall;
    for (;;) yield* (await guestCall.expect(guestReplies.fileEvents)).events;
  }
  return events();
}
