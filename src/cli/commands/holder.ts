import { once } from 'node:events';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { type Command, Option } from 'commander';
import { hasCode, messageOf, SandpenError } from '../../api/errors.js';
import type { Exec } from '../../api/execs.js';
import type { FileEntry } from '../../api/files.js';
import type { EgressEntry } from '../../api/network.js';
import { shellQuote } from '../../api/shell-words.js';
import { SIGNALS, type Signal } from '../../api/states.js';
import { formatSize, parsePort } from '../../api/units.js';
import type { ListeningPort, Sample } from '../../api/usage.js';
import type { Holder } from '../../sdk/holder.js';
import { gather } from '../../sdk/pages.js';
import type { Context } from '../context.js';
import { addExecFlags, type ExecFlags, execute } from '../exec/execute.js';
import { GapCheck, noteRefusals, printResult, relay } from '../exec/sinks.js';
import { addEnvFlag, count, duration, flag, LIMIT, WORKING_DAY_SECONDS } from '../flags.js';
import { ago, fields, note, openInBrowser, pairs, plain, table } from '../print.js';

/** A holder is a box or a session. Their shared verbs differ only in how they name it. */
export interface Naming {
  /** Declares what names the holder: an argument, or a flag. */
  declare(command: Command): Command;
  /** Returns the holder, and the arguments that are left. */
  find(command: Command): Promise<{ holder: Holder; args: unknown[] }>;
}

export function commandLine({ command }: Pick<Exec, 'command'>): string {
  const line = typeof command === 'string' ? command : command.map(shellQuote).join(' ');
  return line.length > 80 ? `${line.slice(0, 79)}…` : line;
}

const execTable = table<Exec>(
  {
    ID: ({ id }) => id,
    STATE: ({ state, reason }) => (reason ? `${state} (${reason})` : state),
    CODE: ({ exit_code }) => exit_code,
    STARTED: ({ started_at }) => ago(started_at),
    COMMAND: commandLine,
  },
  'No command has run here.',
);

export const fileTable = table<FileEntry>(
  {
    MODE: ({ mode }) => mode.toString(8).padStart(3, '0'),
    SIZE: ({ type, size }) => (type === 'file' ? formatSize(size) : undefined),
    MODIFIED: ({ modified_at }) => ago(modified_at),
    NAME: ({ name, type, target }) => `${name}${{ file: '', directory: '/', symlink: ` -> ${target}` }[type]}`,
  },
  'The folder is empty.',
);

type Verbs = ReturnType<typeof verbsOf>;

function verbsOf(group: Command, naming: Naming) {
  return {
    verb: (name: string, description: string) => naming.declare(group.command(name).description(description)),
    act<Args extends unknown[], Flags>(
      command: Command,
      action: (holder: Holder, args: Args, flags: Flags) => Promise<void>,
    ) {
      command.action(async () => {
        const { holder, args } = await naming.find(command);
        await action(holder, args as Args, command.opts() as Flags);
      });
    },
  };
}

export function addHolderVerbs(group: Command, context: Context, naming: Naming): void {
  const verbs = verbsOf(group, naming);
  const { verb, act } = verbs;

  act<[string[]], ExecFlags>(
    addEnvFlag(addExecFlags(verb('exec', 'run a command'))).option(
      '-d, --detach',
      'print its id, and leave it running',
    ),
    (holder, [argv], flags) => execute(context, holder, argv, flags),
  );

  act<[], { limit?: number }>(
    verb('ps', 'list commands, newest first').option(...LIMIT),
    async (holder, _, { limit }) => context.print(await gather((page) => holder.commands(page), limit), execTable),
  );

  act<[string | undefined], { follow?: boolean; offset?: number; allowGaps?: boolean }>(
    verb('logs', "print a command's output")
      .argument('[exec]', 'its id (default: the newest)')
      .option('-f, --follow', 'go on until it ends')
      .option('--offset <bytes>', 'start here', count)
      .option('--allow-gaps', 'print what is still kept, and do not exit 125 for the rest'),
    async (holder, [named], { follow = false, offset, allowGaps }) => {
      const id = named ?? (await holder.commands({ limit: 1 })).items[0]?.id;
      if (!id) throw new SandpenError('not_found', 'No command has run here.', `Run one: sandpen ${group.name()} exec`);
      const gaps = new GapCheck();
      const exec = await (context.json ? printResult : relay)(
        gaps.watch(holder.command(id).output({ follow, offset })),
      );
      noteRefusals(exec);
      if (exec.state === 'failed' && !allowGaps) {
        const hint = 'Its output may be incomplete. To accept that, add --allow-gaps.';
        throw new SandpenError('output_lost', exec.message ?? '', hint);
      }
      if (exec.exit_code || exec.message)
        note(`sandpen: ${exec.message ?? `The command exited with ${exec.exit_code}.`}`);
      if (!allowGaps)
        gaps.requireNone(
          (next) => `To accept that, add --allow-gaps. What follows the gap starts at --offset ${next}.`,
        );
    },
  );

  act<[string], { grace?: number; signal?: Signal }>(
    verb('kill', 'end a command and all that it started')
      .argument('<exec>', 'its id')
      .option('--grace <duration>', 'send SIGTERM this long before SIGKILL', duration)
      .addOption(new Option('--signal <name>', 'only send this signal').choices(SIGNALS).conflicts('grace')),
    async (holder, [id], { grace, signal }) => {
      const command = holder.command(id);
      if (signal) await command.signal(signal);
      context.print(await (signal ? command.get() : command.kill({ grace })));
    },
  );

  act<[string | undefined], unknown>(
    verb('ls', 'list a folder').argument('[path]', 'by default the working directory'),
    async (holder, [path]) => context.print(await gather((page) => holder.files.list(path, page)), fileTable),
  );

  act<[string], { follow?: boolean }>(
    verb('stat', 'describe a file or folder')
      .argument('<path>', 'its path')
      .option('-L, --follow', 'describe what a link leads to'),
    async (holder, [path], { follow = false }) =>
      context.print(await holder.files.stat(path, { follow }), ({ mode, attributes = {}, ...rest }) =>
        fields({
          ...rest,
          mode: mode.toString(8),
          attributes: pairs(attributes),
        }),
      ),
  );

  act<[string, string], unknown>(
    verb('mv', 'rename a file or folder').argument('<path>', 'its path').argument('<to>', 'its new path'),
    (holder, [path, to]) => holder.files.move(path, to),
  );

  act<[string | undefined], { recursive?: boolean }>(
    verb('watch', 'print each change in a folder, until interrupted')
      .argument('[path]', 'by default the working directory')
      .option('-r, --recursive', 'and in the folders below it'),
    async (holder, [path], { recursive }) => {
      const events = await holder.files.watch(path, { recursive });
      if (!context.json) note(`Watching ${path ?? 'the working directory'}.`);
      for await (const event of events) context.print(event, ({ type, path }) => `${type.padEnd(6)} ${plain(path)}`);
    },
  );

  addNetworkVerbs(verbs, context);
  addUsageVerbs(verbs, context);
}

const PORT = ['<port>', 'a port in the box', flag(parsePort)] as const;

const egressTable = table<EgressEntry>(
  {
    LAST: ({ last_at }) => ago(last_at),
    HOST: ({ host, port }) => (port ? `${host}:${port}` : host),
    REQUEST: ({ method, path }) => (method ? `${method} ${path}` : ''),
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
function addNetworkVerbs({ verb, act }: Verbs, context: Context): void {
  act<[], { limit?: number }>(
    verb('egress', 'list what the firewall allowed and refused, newest first').option(...LIMIT),
    async (holder, _, { limit }) => context.print(await gather((page) => holder.egress(page), limit), egressTable),
  );

  act<[number], { ttl?: number }>(
    verb('url', "print a port's address at the gate, with a ticket")
      .argument(...PORT)
      .option('--ttl <duration>', 'at most 24h (default: 15m)', duration),
    async (holder, [port], flags) => context.print(await holder.ports.url(port, flags), fields),
  );

  act<[number], { ttl?: number }>(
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

const sampleTable = table<Sample>(
  {
    TIME: ({ time }) => ago(time),
    CPUS: ({ cpu_used, cpu_count }) => `${cpu_used.toFixed(2)} / ${cpu_count}`,
    MEMORY: ({ memory_used, memory_total }) => `${formatSize(memory_used)} / ${formatSize(memory_total)}`,
    DISK: ({ disk_used, disk_total }) => `${formatSize(disk_used)} / ${formatSize(disk_total)}`,
  },
  'The box is not running, so it has no samples.',
);

const portTable = table<ListeningPort>({ PORT: ({ port }) => port }, 'Nothing listens, or the box is not running.');

/** The verbs that look at a box, and never wake it. */
function addUsageVerbs({ verb, act }: Verbs, context: Context): void {
  act<[], { limit?: number }>(
    verb('metrics', 'show recent use of CPU, memory and disk, oldest first').option(
      '--limit <n>',
      'only the newest so many',
      count,
    ),
    async (holder, _, { limit = Infinity }) => {
      const { items, next_cursor } = await holder.metrics();
      context.print({ items: items.slice(Math.max(0, items.length - limit)), next_cursor }, sampleTable);
    },
  );

  act<[], unknown>(verb('ports', 'list the TCP ports that listen'), async (holder) =>
    context.print(await holder.ports.list(), portTable),
  );
}
