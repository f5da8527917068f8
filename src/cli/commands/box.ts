import { Option } from 'commander';
import type { Box } from '../../api/boxes.js';
import { BOX_STATES, type BoxState, DEADLINE_ACTIONS, type DeadlineAction } from '../../api/states.js';
import { formatDuration, formatSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import {
  ALLOW,
  addBoxFlags,
  type BoxFlags,
  boxSettingsOf,
  count,
  duration,
  LIMIT,
  repeated,
  uploadInto,
  WAIT_FOR_QUOTA,
} from '../flags.js';
import { ago, fields, note, pairs, table } from '../print.js';
import { showMounts } from '../volume-flag.js';
import { addLabel, addRemoveVerb, addUpdateVerb, type Labels } from './box-update.js';
import { addChangeVerbs } from './changes.js';
import { addCheckpointVerbs } from './checkpoints.js';
import { addCodeVerbs } from './code.js';
import { addCopyVerb } from './copy.js';
import { addCarriedFlags, type CarriedFlags, carriedOf, printEnvironment } from './environment.js';
import { addHolderVerbs, type Naming } from './holder.js';
import { addServiceVerb, describeDefaults, noteFailedStart, noteImageHint } from './service.js';

const NAMED = ['<box>', 'its id or name'] as const;
const CHANGES = {
  pause: "freeze a box's processes",
  stop: "end a box's processes, and keep its files",
  wake: 'run a paused, stopped or failed box again',
} as const;

const DENY = ['--deny <range>', "an address or range that --allow '*' does not open", repeated] as const;

interface CreateFlags extends BoxFlags {
  name?: string;
  label?: Labels;
  publicPorts?: boolean;
  deny?: string[];
}

const boxTable = table<Box>(
  {
    ID: ({ id }) => id,
    NAME: ({ name }) => name,
    STATE: ({ state }) => state,
    IMAGE: ({ image }) => image,
    CREATED: ({ created_at }) => ago(created_at),
    ACTIVE: ({ active_at }) => ago(active_at),
  },
  'There are no boxes. Make one: sandpen box create',
);

function describe(info: Box): string {
  const { id, name, state, error, image, memory, cpus, idle_timeout, env_names, allow, secrets, created_at } = info;
  return fields({
    id,
    name,
    state,
    error,
    image,
    environment: info.environment,
    ...describeDefaults(info),
    bundle: info.bundle && `${info.bundle.slice(0, 12)}${info.bundle_behind ? ' (behind the source)' : ''}`,
    disk: info.disk ? formatSize(info.disk) : 'not limited',
    memory: memory ? formatSize(memory) : 'not limited',
    cpus: cpus ?? 'not limited',
    idle_timeout: idle_timeout ? formatDuration(idle_timeout) : 'never',
    stop_after: info.stop_after ? formatDuration(info.stop_after) : 'never',
    delete_at: info.delete_at,
    deadline: info.deadline && `${info.deadline.action} at ${info.deadline.at}`,
    labels: pairs(info.labels),
    ports: info.public_ports ? 'public' : undefined,
    containers: info.containers ? 'yes' : undefined,
    keeps: info.lasting_paths.includes('/') ? '' : `only ${info.lasting_paths.join(' and ')}`,
    warnings: info.warnings.join(' '),
    variables: env_names.join(' '),
    allow: allow.join(', '),
    networks: info.networks?.join(' '),
    volumes: showMounts(info.volumes),
    deny: info.deny.join(' '),
    secrets: secrets.join(' '),
    created_at,
  });
}

export const box: Register = (parent, context) => {
  const group = parent.command('box').description('lasting sandboxes');

  const create = group
    .command('create')
    .description('make a box, and print its id')
    .option('--name <name>', 'to use in place of the id')
    .option('--label <K=V>', 'to find it by, in box list', addLabel)
    .option(...DENY)
    .option(...WAIT_FOR_QUOTA)
    .option('--public-ports', 'let the gate ask for no ticket, where the server allows that');
  addBoxFlags(create).action(async (flags: CreateFlags) => {
    const made = await context.client.boxes.create({
      ...boxSettingsOf(flags),
      name: flags.name,
      labels: flags.label,
      deny: flags.deny,
      public_ports: flags.publicPorts,
    });
    try {
      await uploadInto(made, flags);
    } catch (error) {
      await made.delete().catch(() => {});
      throw error;
    }
    context.print(made.info, ({ id }) => id);
    for (const warning of made.info.warnings) note(`sandpen: warning: ${warning}`);
    noteImageHint(made);
    await noteFailedStart(made);
  });

  group
    .command('list')
    .description('list boxes, newest first')
    .addOption(new Option('--state <state>', 'only those in this state').choices(BOX_STATES))
    .option(...LIMIT)
    .option('--label <K=V>', 'only those with this label', addLabel)
    .action(async ({ state, limit, label }: { state?: BoxState; limit?: number; label?: Labels }) =>
      context.print(
        await gather((page) => context.client.boxes.list({ ...page, state, labels: label }), limit),
        boxTable,
      ),
    );

  group
    .command('get')
    .description('describe a box')
    .argument(...NAMED)
    .action(async (ref: string) => context.print((await context.client.boxes.get(ref)).info, describe));

  const naming: Naming = {
    declare: (command) => command.argument(...NAMED),
    find: async ({ processedArgs: [ref, ...args] }) => ({ holder: context.client.boxes.at(ref), args }),
  };
  addHolderVerbs(group, context, naming);
  addCodeVerbs(group, context);
  addCheckpointVerbs(group, context, naming);
  addServiceVerb(group, context);
  addCopyVerb(group, 'BOX:/path', async (ref) => context.client.boxes.at(ref));
  addChangeVerbs(group, context);

  group
    .command('fork')
    .description("make boxes with copies of a box's disk, and print their ids; its processes live on")
    .argument(...NAMED)
    .option('--from <checkpoint>', 'copy this checkpoint, and not the present disk')
    .option('--name <name>', "the fork's name")
    .option('--label <K=V>', 'a label, beside those of the box', addLabel)
    .option('--count <n>', 'how many (default: 1)', count)
    .action(
      async (ref: string, { label, ...flags }: { from?: string; name?: string; label?: Labels; count?: number }) => {
        const forks = await (await context.client.boxes.get(ref)).fork({ ...flags, labels: label });
        const items = forks.map(({ info }) => info);
        context.print({ items, next_cursor: null }, () => items.map(({ id }) => id).join('\n'));
      },
    );

  const promote = group
    .command('promote')
    .description("make a box's disk the next version of an environment, and restart the box")
    .argument(...NAMED)
    .requiredOption('--name <environment>', 'the environment')
    .option('--live', 'copy the disk, as fork does, so that the box need not restart');
  addCarriedFlags(promote).action(async (ref: string, flags: CarriedFlags & { name: string; live?: boolean }) => {
    const source = await context.client.boxes.get(ref);
    printEnvironment(context, await source.promote({ ...carriedOf(flags), name: flags.name, live: flags.live }));
  });

  group
    .command('network')
    .description("replace a box's rules; with no --allow, it reaches only its secrets' hosts")
    .argument(...NAMED)
    .option(...ALLOW)
    .option(...DENY)
    .option('--add', 'keep the present rules too')
    .action(
      async (ref: string, { allow = [], deny = [], add }: { allow?: string[]; deny?: string[]; add?: boolean }) => {
        const changed = await (await context.client.boxes.get(ref)).setNetwork({ allow, deny, add });
        context.confirm(changed.info, `The rules of ${ref} are now: ${changed.info.allow.join(', ') || 'none'}`);
      },
    );

  group
    .command('deadline')
    .description('pause, stop or delete a running box after a time, however busy it is')
    .argument(...NAMED)
    .argument('<duration>', 'how long from now, or none to drop its deadline', (text) =>
      text === 'none' ? text : duration(text),
    )
    .addOption(new Option('--action <action>', 'what to do then').choices(DEADLINE_ACTIONS).default('pause'))
    .action(async (ref: string, after: number | 'none', { action }: { action: DeadlineAction }) => {
      const changed = await (await context.client.boxes.get(ref)).setDeadline(
        after === 'none' ? null : { after, action },
      );
      const at = changed.info.deadline?.at;
      context.confirm(changed.info, at ? `Sandpen will ${action} ${ref} at ${at}.` : `${ref} has no deadline.`);
    });

  for (const verb of ['pause', 'stop', 'wake'] as const) {
    group
      .command(verb)
      .description(CHANGES[verb])
      .argument(...NAMED)
      .action(async (ref: string) => {
        const changed = await (await context.client.boxes.get(ref))[verb]();
        context.confirm(changed.info, `${ref} is ${changed.state}.`);
      });
  }

  addUpdateVerb(group, context);
  addRemoveVerb(group, context);
};
