import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { SandpenError } from '../../api/errors.js';
import type { Exec } from '../../api/execs.js';
import type { SessionEvent, Session as SessionInfo } from '../../api/sessions.js';
import { SESSION_STATES, type SessionState } from '../../api/states.js';
import { formatDuration } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Session } from '../../sdk/session.js';
import type { Context, Register } from '../context.js';
import { writeTo } from '../exec/sinks.js';
import { addBoxFlags, type BoxFlags, boxSettingsOf, count, duration, LIMIT, uploadInto } from '../flags.js';
import { ago, fields, note, plain, table } from '../print.js';
import { addCheckpointVerbs } from './checkpoints.js';
import { addCopyVerb } from './copy.js';
import { addHolderVerbs, commandLine, type Naming } from './holder.js';

/** The name under which the current session is saved: the profile's, or else a hash of the URL and key. */
async function savedName({ connection }: Context): Promise<string> {
  if (connection.profile) return connection.profile;
  const { url, key } = await connection.locate(false);
  const { createHash } = await import('node:crypto');
  return `.${createHash('sha256').update(`${url} ${key}`).digest('hex').slice(0, 16)}`;
}

/** `--session` belongs to the group, and so works before or after the verb. */
async function currentId(context: Context, command: Command): Promise<string> {
  const id: string | undefined =
    command.optsWithGlobals().session ?? context.profiles.sessionOf(await savedName(context));
  if (id !== undefined) return id;
  const hint = 'Connect first: sandpen session connect --client-id ID. Or name one with --session.';
  throw new SandpenError('not_found', 'This profile has no session.', hint);
}

async function current(context: Context, command: Command): Promise<Session> {
  return context.client.sessions.get(await currentId(context, command));
}

function describe(session: SessionInfo): string {
  const { id, client_id, state, reason, box_id, cwd, idle_timeout, exec_count, max_execs, expires_at } = session;
  return fields({
    id,
    client_id,
    state,
    reason,
    box_id,
    cwd,
    idle_timeout: idle_timeout ? formatDuration(idle_timeout) : 'never',
    commands: max_execs ? `${exec_count} of ${max_execs}` : exec_count,
    expires_at,
  });
}

interface ConnectFlags extends BoxFlags {
  clientId: string;
  cwd?: string;
  resumePaused?: boolean;
  keep?: boolean;
  autoCheckpoint?: boolean;
  maxExecs?: number;
  maxDuration?: number;
}

const connect: Register = (group, context) => {
  const command = group
    .command('connect')
    .description('reattach to the live session of a client id, or create one')
    .requiredOption('--client-id <id>', 'a stable name, by which you find the session again')
    .option('--resume-paused', 'resume it if it is paused')
    .option('--cwd <dir>', 'where its commands run (default: /workspace)')
    .option('--keep', 'keep its box when it ends')
    .option('--auto-checkpoint', 'checkpoint its box before each command')
    .option('--max-execs <n>', 'a budget of commands', count)
    .option('--max-duration <duration>', 'a budget of time, after which it fails', duration);

  addBoxFlags(command).action(async (flags: ConnectFlags) => {
    const session = await context.client.sessions.connect({
      ...boxSettingsOf(flags),
      client_id: flags.clientId,
      resume_paused: flags.resumePaused,
      cwd: flags.cwd,
      keep: flags.keep,
      auto_checkpoint: flags.autoCheckpoint,
      max_execs: flags.maxExecs,
      max_duration: flags.maxDuration,
    });
    context.profiles.rememberSession(await savedName(context), session.id);

    // Until a command has run, there is no work to overwrite, and an earlier upload may have been cut short.
    if (session.info.exec_count === 0 && session.state === 'running') await uploadInto(session, flags);
    else if (flags.upload)
      note('The session was there already, so nothing was uploaded. To copy again: sandpen session cp');
    context.print(session.info, describe);
    if (session.state === 'paused') note('The session is paused. Resume it: sandpen session resume');
  });
};

/** Node fires a timer of over 24 days at once. */
const LONGEST_SLEEP_MS = 86_400_000;

function eventLine(event: SessionEvent): string {
  const { seq, time, type, exec_id, checkpoint_id, command, exit_code, message, reason } = event;
  const line = command === undefined ? undefined : commandLine({ command } as Exec);
  const details = [
    exec_id,
    checkpoint_id,
    line,
    typeof exit_code === 'number' && `exit ${exit_code}`,
    message ?? reason,
  ];
  return plain([seq, time, type, ...details].filter(Boolean).join('  '));
}

/** The long-running verbs: wait, events and keepalive. */
const watch: Register = (group, context) => {
  group
    .command('wait')
    .description('wait until the session is in a state')
    .addOption(new Option('--state <state>', 'the state').choices(SESSION_STATES).default('running'))
    .option('--timeout <duration>', 'then exit 6', duration)
    .action(async ({ state, timeout }: { state: SessionState; timeout?: number }, command: Command) => {
      const session = await current(context, command);
      context.print((await session.waitFor(state, { timeout })).info, describe);
    });

  group
    .command('events')
    .description("print the session's events")
    .option('-f, --follow', 'go on until the session ends')
    .option('--after <seq>', 'only those after this one', count)
    .action(async (flags: { follow?: boolean; after?: number }, command: Command) => {
      for await (const event of (await current(context, command)).events(flags)) {
        await writeTo(process.stdout, `${context.json ? JSON.stringify(event) : eventLine(event)}\n`);
      }
    });

  group
    .command('keepalive')
    .description('keep the session from pausing, for a while')
    .option('--interval <duration>', 'the time between beats', duration, 30)
    .option('--timeout <duration>', 'then exit 0', duration, 300)
    .action(async ({ interval, timeout }: { interval: number; timeout: number }, command: Command) => {
      if (interval === 0)
        throw new SandpenError('invalid_request', '--interval must be above zero.', 'Try --interval 30');
      const deadline = performance.now() + timeout * 1000;
      const session = await current(context, command);
      const { idle_timeout } = session.info;
      const every = idle_timeout > 0 && idle_timeout <= interval ? idle_timeout / 2 : interval;
      if (every < interval) note(`The session pauses after ${idle_timeout} s, so the beats come every ${every} s.`);

      await session.keepalive();
      for (let left = timeout * 1000; left > 0; left = deadline - performance.now()) {
        await sleep(Math.min(every * 1000, left, LONGEST_SLEEP_MS));
        await session.keepalive();
      }
      context.print(session.info);
    });
};

const CHANGES = {
  pause: 'freeze the session and its processes',
  resume: 'run a paused session again',
  stop: 'complete the session, giving its commands a grace time',
  cancel: 'cancel the session, killing its commands at once',
} as const;

const sessionTable = table<SessionInfo>(
  {
    ID: ({ id }) => id,
    CLIENT: ({ client_id }) => client_id,
    STATE: ({ state }) => state,
    BOX: ({ box_id }) => box_id,
    COMMANDS: ({ exec_count }) => exec_count,
    CREATED: ({ created_at }) => ago(created_at),
  },
  'There are no sessions. Start one: sandpen session connect --client-id ID',
);

export const session: Register = (parent, context) => {
  const group = parent
    .command('session')
    .description("an agent's durable hold on a box")
    .option('--session <id>', 'in place of the one that the profile remembers');
  const holderOf = async (command: Command) => context.client.sessions.at(await currentId(context, command));

  connect(group, context);

  group
    .command('get')
    .description('describe the session')
    .action(async (_, command: Command) => context.print((await current(context, command)).info, describe));

  group
    .command('list')
    .description('list sessions, newest first')
    .addOption(new Option('--state <state>', 'only those in this state').choices(SESSION_STATES))
    .option('--client-id <id>', 'only those of this client id')
    .option(...LIMIT)
    .action(async ({ state, clientId, limit }: { state?: SessionState; clientId?: string; limit?: number }) => {
      const found = await gather(
        (page) => context.client.sessions.list({ ...page, state, client_id: clientId }),
        limit,
      );
      context.print(found, sessionTable);
    });

  const naming: Naming = {
    declare: (command) => command,
    find: async (command) => ({ holder: await holderOf(command), args: command.processedArgs }),
  };
  addHolderVerbs(group, context, naming);
  addCheckpointVerbs(group, context, naming);
  addCopyVerb(group, ':/path', async (id, command) => (id ? context.client.sessions.at(id) : holderOf(command)));
  watch(group, context);

  for (const verb of ['pause', 'resume', 'stop', 'cancel'] as const) {
    const command = group.command(verb).description(CHANGES[verb]);
    if (verb === 'stop') command.option('--grace <duration>', 'between SIGTERM and SIGKILL (default: 10s)', duration);
    command.action(async (flags: { grace?: number }) => {
      const found = await current(context, command);
      await (verb === 'stop' ? found.stop(flags) : found[verb]());
      context.confirm(found.info, `The session ${found.id} is ${found.state}.`);
    });
  }
};
