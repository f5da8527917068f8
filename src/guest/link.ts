import { once } from 'node:events';
import { chmodSync, renameSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { EGRESS_SOCKET, SCRATCH_DIR, SOCKET_NAME } from '../protocol/paths.js';
import { LINK_NAME, POD_PORT, type PodLink } from '../protocol/pod.js';
import { splice } from '../protocol/splice.js';
import { dial } from './dial.js';

/** Detects a server whose machine has died without closing its connections. */
const KEEP_ALIVE_MS = 15_000;

/** How the guest and the server reach each other. */
export interface Link {
  /** The driver takes the guest for ready as soon as this has resolved. */
  listen(accept: (socket: Socket) => void): Promise<unknown>;
  dialProxy(): ReturnType<typeof dial>;
  /** The image's variables, where the claim cannot bring them. */
  variables: Record<string, string>;
}

export const localLink: Link = {
  async listen(accept) {
    // The socket appears under its real name only once it takes connections.
    const draft = `${SCRATCH_DIR}/${SOCKET_NAME}.new`;
    await once(createServer(accept).listen(draft), 'listening');
    chmodSync(draft, 0o666);
    renameSync(draft, `${SCRATCH_DIR}/${SOCKET_NAME}`);
  },
  dialProxy: () => dial({ path: EGRESS_SOCKET }),
  variables: {},
};

/** Set for the guest by the driver, the kubelet or the runtime. */
const INJECTED_VARIABLES =
  /^(SANDPEN_(BOOT_SECRET|POD_LINK)|KUBERNETES_(PORT|SERVICE)\w*|HOME|USER|HOSTNAME|NODE_OPTIONS|UV_THREADPOOL_SIZE)$/;

export async function podLink({ key, cert, proxy: { ca, ...proxy } }: PodLink): Promise<Link> {
  // A local box never pays for loading TLS.
  const tls = await import('node:tls');
  const secureContext = tls.createSecureContext({ ca });
  const variables = Object.entries(process.env).filter(([name]) => !INJECTED_VARIABLES.test(name));
  const tuned = (socket: Socket) => socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);

  return {
    listen(accept) {
      const server = tls.createServer({ key, cert, minVersion: 'TLSv1.3' }, (socket) => accept(tuned(socket)));
      return once(server.listen(POD_PORT), 'listening');
    },
    dialProxy() {
      const socket = tls.connect({ ...proxy, servername: LINK_NAME, secureContext, rejectUnauthorized: true });
      tuned(socket).on('error', () => {});
      return { socket, join: (other) => splice(socket, other) };
    },
    variables: Object.fromEntries(variables.map(([name, value = '']) => [name, value])),
  };
}
