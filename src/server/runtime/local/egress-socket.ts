import { once } from 'node:events';
import { chmodSync, openSync, rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { EGRESS_SOCKET_NAME } from '../../../protocol/paths.js';

/** Every box has the folder mounted, read-only, and so finds the socket of whichever server runs now. */
export async function serveEgress(
  folder: string,
  accept: (socket: Socket) => void,
  signal: AbortSignal,
): Promise<void> {
  // Through a descriptor, the path fits in 107 bytes however deep the data folder is.
  const path = `/proc/self/fd/${openSync(folder, 'r')}/${EGRESS_SOCKET_NAME}`;
  rmSync(path, { force: true });
  await once(createServer({ allowHalfOpen: true }, accept).listen({ path, signal, backlog: 4096 }), 'listening');
  // The folders above are closed to the host's other users.
  chmodSync(path, 0o666);
}
