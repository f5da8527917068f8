import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { SandpenError } from '../api/errors.js';
import { readLine } from '../protocol/splice.js';
import { attempt } from './attempt.js';
import { dial } from './dial.js';
import type { Handlers } from './handler.js';

const LISTEN = '0A';
/** As a little-endian kernel prints them: any address, 127.0.0.1, ::1 and ::ffff:127.0.0.1. */
const REACHABLE = /^(0+|0100007F|0{24}01000000|0{16}FFFF00000100007F)$/;

function ownSockets(): Set<string> {
  const fds = readdirSync('/proc/self/fd');
  return new Set(fds.flatMap((fd) => attempt(() => readlinkSync(`/proc/self/fd/${fd}`)) ?? []));
}

/** The TCP ports that answer on loopback, less the guest's own. */
function listeningPorts(): number[] {
  const own = ownSockets();
  const ports = new Set<number>();
  for (const table of ['/proc/net/tcp', '/proc/net/tcp6'].filter(existsSync)) {
    for (const line of readFileSync(table, 'latin1').split('\n')) {
      const { 1: local = '', 3: state, 9: inode } = line.trim().split(/\s+/);
      const [address = '', port = ''] = local.split(':');
      if (state === LISTEN && REACHABLE.test(address) && !own.has(`socket:[${inode}]`)) ports.add(parseInt(port, 16));
    }
  }
  return [...ports].sort((a, b) => a - b);
}

async function connectTo(host: string, port: number): Promise<ReturnType<typeof dial>> {
  const app = dial({ host, port, noDelay: true });
  await once(app.socket, 'connect');
  return app;
}

export const portHandlers: Handlers<'port.connect' | 'port.list'> = {
  'port.list': async () => ({ ports: listeningPorts() }),
  async 'port.connect'({ port }, channel) {
    const app = await connectTo('127.0.0.1', port)
      .catch(() => connectTo('::1', port))
      .catch(() => Promise.reject(new SandpenError('port_closed', `Nothing listens on port ${port} in the box.`)));
    channel.send({});
    const outside = channel.detach();
    if ((await readLine(outside)) === undefined) outside.destroy();
    app.join(outside);
  },
};
