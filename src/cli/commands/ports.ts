import { once } from 'node:events';
import { type AddressInfo, createServer, type Server } from 'node:net';
import type { Command } from 'commander';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import type { EgressEntry } from '../../api/network.js';
import { parsePort } from '../../api/units.js';
import { openInBrowser } from '../browser.js';
import type { Context } from '../context.js';
import { count, duration, flag } from '../flags.js';
import { ago, fields, gather, note, table } from '../print.js';
import { act, declareVerb, type Naming } from './holder.js';

const PORT = ['<port>', 'a port in the box', flag(parsePort)] as const;
const WORKING_DAY_SECONDS = 8 * 3600;

const egressTable = table<EgressEntry>(
  {
    LAST: ({ last_at }) => ago(last_at),
    HOST: ({ host, port }) => (port ? `${host}:${port}` : host),
    COUNT: (entry) => entry.count,
    SECRETS: ({ secrets }) => secrets.join(' '),
    OUTCOME: ({ allowed, reason }) => (allowed ? 'allowed' : `refused: ${reason}`),
  },
  'The box has not tried to reach anything.',
);

async function listenLocally(server: Server, port: number, asked: number | undefined): Promise<number> {
  const listen = (local: number) => once(server.listen(local, '127.0.0.1'), 'listening');
  try {
    await listen(asked ?? port);
  } catch (error) {
    if (asked === undefined && hasCode(error, 'EADDRINUSE', 'EACCES')) await listen(0);
    else
      throw new SandpenError(
        'invalid_request',
        `Cannot listen here: ${messageOf(error)}`,
        'Choose another --local-port.',
      );
  }
  return (server.address() as AddressInfo).port;
}

/** The verbs for a box's network traffic, inbound and outbound. */
export function addNetworkVerbs(group: Command, context: Context, naming: Naming): void {
  const verb = (name: string, description: string) => declareVerb(group, naming, name, description);

  act<[], { limit?: number }>(
    naming,
    verb('egress', 'list what the firewall allowed and refused, newest first').option(
      '--limit <n>',
      'at most this many',
      count,
    ),
    async (holder, _, { limit }) => context.print(await gather((page) => holder.egress(page), limit), egressTable),
  );

  act<[number], { ttl?: number }>(
    naming,
    verb('url', "print a port's address at the gate, with a ticket")
      .argument(...PORT)
      .option('--ttl <duration>', 'at most 24h (default: 15m)', duration),
    async (holder, [port], flags) => context.print(await holder.ports.url(port, flags), fields),
  );

  act<[number], { ttl?: number }>(
    naming,
    verb('open', 'open a port in your browser')
      .argument(...PORT)
      .option('--ttl <duration>', 'at most 24h (default: 8h)', duration),
    async (holder, [port], { ttl = WORKING_DAY_SECONDS }) => {
      const ticket = await holder.ports.url(port, { ttl });
      context.print(ticket, ({ link }) => link);
      await openInBrowser(ticket.link);
    },
  );

  act<[number], { localPort?: number }>(
    naming,
    verb('forward', 'relay a local TCP port to a port in the box, until Ctrl+C')
      .argument(...PORT)
      .option('--local-port <port>', 'on 127.0.0.1 (default: the same, or else any free one)', count),
    async (holder, [port], { localPort }) => {
      // Finds a wrong name or a missing scope now, and not at the first connection.
      await holder.ports.url(port, { ttl: 1 });
      const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
        holder.ports
          .relay(
            port,
            socket.on('error', () => {}),
          )
          .catch((error) => {
            if (error instanceof SandpenError) note(`sandpen: ${error.message}`);
            socket.destroy();
          });
      });
      const local = await listenLocally(server, port, localPort);
      context.print({ host: '127.0.0.1', port: local }, () => `127.0.0.1:${local}`);
      note(`Forwarding to port ${port} in the box. Ctrl+C ends it.`);
      await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
    },
  );
}
