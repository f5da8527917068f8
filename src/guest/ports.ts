import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { SandpenError } from '../contract/errors.js';
import { readLine, splice } from '../wire/splice.js';
import type { Handlers } from './handler.js';

async function reach(host: string, port: number): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true, noDelay: true });
  await once(socket, 'connect');
  return socket.on('error', () => {});
}

export const portHandlers: Handlers<'port.connect'> = {
  async 'port.connect'({ port }, channel) {
    const app = await reach('127.0.0.1', port)
      .catch(() => reach('::1', port))
      .catch(() => Promise.reject(new SandpenError('port_closed', `Nothing listens on port ${port} in the box.`)));
    channel.send({});
    const outside = channel.detach();
    if ((await readLine(outside)) === undefined) app.destroy();
    splice(outside, app);
  },
};
