import { once } from 'node:events';
import { SandpenError } from '../api/errors.js';
import { readLine } from '../protocol/splice.js';
import { dial } from './dial.js';
import type { Handlers } from './handler.js';
import { listeningPorts } from './listening.js';

async function reach(host: string, port: number): Promise<ReturnType<typeof dial>> {
  const app = dial({ host, port, noDelay: true });
  await once(app.socket, 'connect');
  return app;
}

export const portHandlers: Handlers<'port.connect' | 'port.list'> = {
  'port.list': async () => ({ ports: listeningPorts() }),
  async 'port.connect'({ port }, channel) {
    const app = await reach('127.0.0.1', port)
      .catch(() => reach('::1', port))
      .catch(() => Promise.reject(new SandpenError('port_closed', `Nothing listens on port ${port} in the box.`)));
    channel.send({});
    const outside = channel.detach();
    if ((await readLine(outside)) === undefined) outside.destroy();
    app.join(outside);
  },
};
