import { type Command, Option } from 'commander';
import { SandpenError } from '../../api/errors.js';
import type { Exec } from '../../api/execs.js';
import type { FileEntry } from '../../api/files.js';
import { SIGNALS, type Signal } from '../../api/states.js';
import { formatSize } from '../../api/units.js';
import type { Holder } from '../../sdk/holder.js';
import type { Context } from '../context.js';
import { addExecFlags, type ExecFlags, execute } from '../exec/execute.js';
import { GapCheck, noteRefusals, printResult, relay } from '../exec/sinks.js';
import { addEnvFlag, count, duration } from '../flags.js';
import { ago, fields, gather, note, plain, shellQuote, table } from '../print.js';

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

const fileTable = table<FileEntry>(
  {
    MODE: ({ mode }) => mode.toString(8).padStart(3, '0'),
    SIZE: ({ type, size }) => (type === 'file' ? formatSize(size) : undefined),
    MODIFIED: ({ modified_at }) => ago(modified_at),
    NAME: ({ name, type, target }) => `${name}${{ file: '', directory: '/', symlink: ` -> ${target}` }[type]}`,
  },
  'The folder is empty.',
);

export function declareVerb(group: Command, naming: Naming, name: string, description: string): Command {
  return naming.declare(group.command(name).description(description));
}

export function act<Args extends unknown[], Flags>(
  naming: Naming,
  command: Command,
  action: (holder: Holder, args: Args, flags: Flags) => Promise<void>,
): void {
  command.action(async () => {
    const { holder, args } = await naming.find(command);
    await action(holder, args as Args, command.opts() as Flags);
  });
}

export function addHolderVerbs(group: Command, context: Context, naming: Naming): void {
  const verb = (name: string, description: string) => declareVerb(group, naming, name, description);

  act<[string[]], ExecFlags>(
    naming,
    addEnvFlag(addExecFlags(verb('exec', 'run a command'))).option(
      '-d, --detach',
      'print its id, and leave it running',
    ),
    (holder, [argv], flags) => execute(context, holder, argv, flags),
  );

  act<[], { limit?: number }>(
    naming,
    verb('ps', 'list commands, newest first').option('--limit <n>', 'at most this many', count),
    async (holder, _, { limit }) => context.print(await gather((page) => holder.commands(page), limit), execTable),
  );

  act<[string | undefined], { follow?: boolean; offset?: number; allowGaps?: boolean }>(
    naming,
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
    naming,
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
    naming,
    verb('ls', 'list a folder').argument('[path]', 'by default the working directory'),
    async (holder, [path]) => context.print(await gather((page) => holder.files.list(path, page)), fileTable),
  );

  act<[string], { follow?: boolean }>(
    naming,
    verb('stat', 'describe a file or folder')
      .argument('<path>', 'its path')
      .option('-L, --follow', 'describe what a link leads to'),
    async (holder, [path], { follow = false }) =>
      context.print(await holder.files.stat(path, { follow }), ({ mode, attributes = {}, ...rest }) =>
        fields({
          ...rest,
          mode: mode.toString(8),
          attributes: Object.entries(attributes)
            .map((pair) => pair.join('='))
            .join(' '),
        }),
      ),
  );

  act<[string, string], unknown>(
    naming,
    verb('mv', 'rename a file or folder').argument('<path>', 'its path').argument('<to>', 'its new path'),
    (holder, [path, to]) => holder.files.move(path, to),
  );

  act<[string | undefined], { recursive?: boolean }>(
    naming,
    verb('watch', 'print each change in a folder, until interrupted')
      .argument('[path]', 'by default the working directory')
      .option('-r, --recursive', 'and in the folders below it'),
    async (holder, [path], { recursive }) => {
      const events = await holder.files.watch(path, { recursive });
      if (!context.json) note(`Watching ${path ?? 'the working directory'}.`);
      for await (const event of events) context.print(event, ({ type, path }) => `${type.padEnd(6)} ${plain(path)}`);
    },
  );
}
