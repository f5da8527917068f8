import { buffer } from 'node:stream/consumers';
import { Argument, type Command } from 'commander';
import { SandpenError } from '../../api/errors.js';
import { shellQuote } from '../../api/shell-words.js';
import type { Readiness, Terminal } from '../../api/terminals.js';
import { TERMINAL_TYPES, type TerminalType } from '../../api/terms.js';
import { formatDuration } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Context, Register } from '../context.js';
import { attachInput } from '../exec/attach.js';
import { describeTerminal, resetScreen } from '../exec/local-terminal.js';
import { GapCheck, relay } from '../exec/sinks.js';
import { note, plainLines, table } from '../print.js';
import { decodeValue } from '../text.js';

const NAMED = ['<terminal>', 'its name'] as const;
const WAIT = ['--wait', "wait for the task's end, and print the result"] as const;
const ENDING_SIGNALS = ['SIGHUP', 'SIGTERM', 'SIGINT'] as const;

type NewFlags = { task?: string; name?: string; notifyUrl?: string; wait?: true };
type SendFlags = { keys?: string; enter: boolean; task?: true; wait?: true };

const terminalTable = table<Terminal>(
  {
    NAME: ({ name }) => name,
    TYPE: ({ type }) => type,
    STATUS: ({ status, queued, exited }) => `${status}${exited ? ' (exited)' : ''}${queued ? ` (+${queued})` : ''}`,
    TIME: ({ duration }) => formatDuration(Math.round(duration)),
    FOLDER: ({ workdir }) => workdir,
    TASK: ({ title }) => title.slice(0, 50),
  },
  'There are no terminals. Start one: sandpen terminal new bash WORKSPACE',
);

const typeTable = table<Readiness>(
  {
    TYPE: ({ type }) => type,
    READY: ({ ready }) => (ready ? 'yes' : 'no'),
    LACKS: ({ lacks }) => lacks.map(({ message, hint }) => `${message} ${hint}`).join(' | '),
  },
  '',
);

export async function textOf(given: string): Promise<string>;
export async function textOf(given: string | undefined): Promise<string | undefined>;
export async function textOf(given: string | undefined): Promise<string | undefined> {
  return given === '-' ? decodeValue(await buffer(process.stdin), 'The text on stdin').replace(/\r?\n$/, '') : given;
}

async function printEnd(context: Context, ref: string): Promise<void> {
  const terminal = await context.client.terminals.wait(ref);
  const { name, status, result, error } = terminal;
  const shown = result ?? (context.json ? '' : (await context.client.terminals.screen(ref)).content);
  context.print(terminal, () => plainLines(shown));
  if (status === 'waiting') note(`It asks a person something. Answer it: sandpen terminal attach ${shellQuote(name)}`);
  if (error) note(`sandpen: ${error}`);
  process.exitCode = { idle: 0, running: 0, done: 0, error: 1, waiting: 5 }[status];
}

async function printSent(context: Context, terminal: Terminal, wait = false): Promise<void> {
  if (wait) await printEnd(context, terminal.id);
  else context.print(terminal);
}

export async function attach({ client }: Context, ref: string): Promise<void> {
  if (!process.stdin.isTTY || !process.stdout.isTTY) {
    const hint = `To read its screen: sandpen terminal screen ${shellQuote(ref)}`;
    throw new SandpenError('invalid_request', 'attach needs a terminal on stdin and stdout.', hint);
  }
  note('To leave it running, press Ctrl+B and then D.');
  const tty = await describeTerminal();
  const viewer = await client.terminals.attach(ref, tty);
  const leave = () => viewer.kill().catch(() => process.exit(1));
  for (const signal of ENDING_SIGNALS) process.on(signal, leave);
  const gaps = new GapCheck();
  process.exitCode = 1;
  try {
    using _ = attachInput(viewer, { stdin: true, tty });
    if ((await relay(gaps.watch(viewer.output()))).exit_code === 0) process.exitCode = 0;
  } finally {
    for (const signal of ENDING_SIGNALS) process.off(signal, leave);
    if (process.exitCode !== 0) resetScreen();
  }
  gaps.requireNone(() => `See its screen as it is now: sandpen terminal screen ${shellQuote(ref)}`);
}

function addTaskVerbs(group: Command, context: Context): void {
  group
    .command('new')
    .description("start a program in a workspace's box, and print the terminal's name")
    .addArgument(new Argument('<type>', 'the program').choices(TERMINAL_TYPES))
    .argument('[dir]', "a folder, or a workspace's name and a path within it", '.')
    .option('--task <text>', 'its first task; - reads it from stdin')
    .option('--name <name>', 'to use in place of one that is made up')
    .option('--notify-url <url>', 'gets a signed POST when a task ends or the program exits')
    .option(...WAIT)
    .action(async (type: TerminalType, dir: string, flags: NewFlags) => {
      const asked = { type, task: await textOf(flags.task), name: flags.name, notify_url: flags.notifyUrl };
      const made = await context.client.terminals.create({
        ...asked,
        dir: dir.replace(/^(?=\.\.?(\/|$))/, () => `${process.cwd()}/`),
      });
      if (flags.wait || made.exited) return printEnd(context, made.id);
      context.print(made, ({ name }) => name);
    });

  group
    .command('send')
    .description('send a task or a line; a task for a busy agent waits its turn')
    .argument(...NAMED)
    .argument('[text]', '- reads it from stdin')
    .option('--task', 'for a shell too, wait its turn, and run the text as a script')
    .option('--keys <keys>', 'press named keys, such as "Down Enter" or C-c')
    .option('--no-enter', 'type the text, and do not submit it')
    .option(...WAIT)
    .action(async (ref: string, given: string | undefined, { wait, task, ...rest }: SendFlags) => {
      const text = await textOf(given);
      await printSent(
        context,
        await context.client.terminals.send(ref, { ...rest, ...(task ? { task: text } : { text }) }),
        wait,
      );
    });

  group
    .command('forward')
    .description('interrupt the current work, then send a task if there is one')
    .argument(...NAMED)
    .argument('[task]', '- reads it from stdin')
    .option(...WAIT)
    .action(async (ref: string, task: string | undefined, { wait }: { wait?: true }) =>
      printSent(context, await context.client.terminals.forward(ref, task && (await textOf(task))), wait),
    );

  group
    .command('wait')
    .description('wait until it is not running, and print the result; exit 1 on an error, and 5 on a question')
    .argument(...NAMED)
    .action((ref: string) => printEnd(context, ref));
}

export const terminal: Register = (parent, context) => {
  const group = parent.command('terminal').description("coding agents and shells, in tmux in a workspace's box");
  addTaskVerbs(group, context);

  group
    .command('list')
    .description('list terminals, newest first')
    .action(async () => context.print(await gather(context.client.terminals.list), terminalTable));

  group
    .command('screen')
    .description('print the screen as plain text')
    .argument(...NAMED)
    .option('--scrollback', 'with what has scrolled away')
    .action(async (ref: string, flags: { scrollback?: true }) =>
      context.print(await context.client.terminals.screen(ref, flags), ({ content }) => plainLines(content)),
    );

  group
    .command('attach')
    .description('watch and type; Ctrl+B and then D leaves it running')
    .argument(...NAMED)
    .action((ref: string) => attach(context, ref));

  group
    .command('kill')
    .description('end terminals and all that they started')
    .argument('<terminal...>', 'their names')
    .action(async (refs: string[]) => {
      for (const ref of refs) await context.client.terminals.kill(ref);
      context.confirm({ deleted: refs }, `Killed ${refs.join(', ')}.`);
    });

  group
    .command('types')
    .description('show which programs are ready, and what each of the others lacks')
    .option('--workspace <name>', 'look in its image')
    .action(async (flags: { workspace?: string }) =>
      context.print(await context.client.terminals.types(flags), typeTable),
    );

  group
    .command('webhook-secret')
    .description("print the secret that signs the org's notifications")
    .option('--rotate', 'replace it first')
    .action(async (flags: { rotate?: true }) =>
      context.print(await context.client.terminals.webhookSecret(flags), ({ secret }) => secret),
    );
};
