import { type Command, Option } from 'commander';
import type { Session } from '../../../api/sessions.js';
import { SESSION_STATES, type SessionState } from '../../../api/states.js';
import type { Register } from '../../context.js';
import { count, duration } from '../../flags.js';
import { ago, gather, table } from '../../print.js';
import { addCopyVerb } from '../copy.js';
import { addHolderVerbs, type Naming } from '../holder.js';
import { addNetworkVerbs } from '../ports.js';
import { addUsageVerbs } from '../usage.js';
import { connect } from './connect.js';
import { current, currentId, describe } from './current.js';
import { watch } from './watch.js';

const CHANGES = {
  pause: 'freeze the session and its processes',
  resume: 'run a paused session again',
  stop: 'complete the session, giving its commands a grace time',
  cancel: 'cancel the session, killing its commands at once',
} as const;

const sessionTable = table<Session>(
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
    .option('--limit <n>', 'at most this many', count)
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
  addNetworkVerbs(group, context, naming);
  addUsageVerbs(group, context, naming);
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
