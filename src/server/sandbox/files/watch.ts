import type { FileEvent } from '../../../api/files.js';
import { guestReplies } from '../../../protocol/guest.js';
import type { GuestCall } from '../boxes/guest-client.js';

/** The events of a `file.watch`. Resolves once the guest watches, so that no later change is missed. */
export async function fileEvents(conversation: GuestCall): Promise<AsyncGenerator<FileEvent>> {
  await conversation.expect(guestReplies.done);
  async function* events(): AsyncGenerator<FileEvent> {
    using _ = conversation;
    for (;;) yield* (await conversation.expect(guestReplies.fileEvents)).events;
  }
  return events();
}
