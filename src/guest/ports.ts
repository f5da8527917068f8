import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { SandpenError } from '../api/errors.js';
import { attempt } from './attempt.js';
import { Connection, join } from './connection.js';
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

/** The server sends a newline once it has stopped reading frames. Nothing of the port's may reach it before. */
function joinAfterNewline(outside: Connection, app: Connection): void {
  const closeBoth = () => {
    outside.destroy();
    app.destroy();
  };
  outside.listen({
    data(chunk) {
      app.write(chunk.subarray(1));
      join(outside, app);
    },
    drain() {},
    end: closeBoth,
    close: closeBoth,
  });
  outside.resume();
}

export const portHandlers: Handlers<'port.connect' | 'port.list'> = {
  'port.list': async () => ({ ports: listeningPorts() }),
  async 'port.connect'({ port }, channel) {
    const app = await Connection.dial({ hostname: '127.0.0.1', port })
      .catch(() => Connection.dial({ hostname: '::1', port }))
      .catch(() => Promise.reject(new SandpenError('port_closed', `Nothing listens on port ${port} in the box.`)));
    app.pause();
    channel.send({});
    if (channel.closed) app.destroy();
    else joinAfterNewline(channel.detach().release(), app);
  },
};
