import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import type { Bundle, Carried, Environment } from '../../api/environments.js';
import { SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { shellQuote } from '../../api/shell-words.js';
import { formatSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Context, Register } from '../context.js';
import { DOCKER_LOGIN, findDockerLogin } from '../docker-login.js';
import { writeTo } from '../exec/sinks.js';
import {
  ALLOW,
  addDefaultsFlags,
  addEnvFlag,
  type BoxFlags,
  cores,
  repeated,
  type ServiceFlags,
  serviceOf,
  size,
  variablesOf,
} from '../flags.js';
import { ago, fields, note, table, withProgress } from '../print.js';
import { addRecipeVerbs } from './recipes.js';
import { describeDefaults } from './service.js';

const NAMED = ['<environment>', 'NAME, or NAME@VERSION'] as const;

export type CarriedFlags = ServiceFlags &
  Pick<BoxFlags, 'env' | 'allow' | 'secret' | 'user' | 'cwd' | 'memory' | 'cpus'>;

/** Each flag replaces the environment's whole list of that kind. */
export function addCarriedFlags(command: Command): Command {
  return addDefaultsFlags(addEnvFlag(command))
    .option(...ALLOW)
    .option('--secret <name>', 'a secret that its boxes get', repeated)
    .option('--memory <size>', 'the memory limit of a box that asks for none', size)
    .option('--cpus <n>', 'the CPU limit of a box that asks for none', cores);
}

export function carriedOf({ env, allow, secret, user, cwd, memory, cpus, ...service }: CarriedFlags): Carried {
  return { env: env && variablesOf({ env }), allow, secrets: secret, user, cwd, memory, cpus, ...serviceOf(service) };
}

function poolOf(text: string | undefined): number | null | undefined {
  if (text === undefined) return undefined;
  if (text === 'auto') return null;
  if (/^\d+$/.test(text) && Number(text) <= LIMITS.pinnedBoxes) return Number(text);
  const hint = `Give a number from 0 to ${LIMITS.pinnedBoxes}, or auto to follow demand.`;
  throw new SandpenError('invalid_request', `--pool cannot be ${JSON.stringify(text)}.`, hint);
}

export function printEnvironment(context: Context, found: Environment): void {
  const { name, version, image, layers, env_names, allow, secrets, bundle, pool, warnings, created_at } = found;
  const lists = { variables: env_names.join(' '), allow: allow.join(', '), secrets: secrets.join(' ') };
  context.print(found, () =>
    fields({
      name,
      version,
      image,
      layers,
      ...lists,
      containers: found.containers ? 'yes' : undefined,
      ...describeDefaults(found),
      memory: found.memory && formatSize(found.memory),
      cpus: found.cpus,
      bundle: bundle ?? 'latest',
      pool: pool ?? 'auto',
      created_at,
    }),
  );
  for (const warning of warnings) note(`sandpen: warning: ${warning}`);
}

const exactly = ({ name, version }: Environment): string => `${name}@${version}`;

function noteNotInImage({ env_names, secrets }: Environment): void {
  const names = [...env_names, ...secrets];
  if (names.length > 0) note(`sandpen: the image has none of these variables and secrets: ${names.join(', ')}`);
}

const environmentTable = table<Environment>(
  {
    NAME: ({ name }) => name,
    VERSION: ({ version }) => version,
    IMAGE: ({ image }) => image,
    BUNDLE: ({ bundle }) => bundle?.slice(0, 12) ?? 'latest',
    POOL: ({ pool }) => pool ?? 'auto',
    CREATED: ({ created_at }) => ago(created_at),
  },
  'There are no environments. Make one: sandpen box promote BOX --name NAME',
);

export const environment: Register = (parent, context) => {
  const group = parent.command('environment').description('named starting points for boxes');

  group
    .command('list')
    .description('list the newest version of each')
    .argument('[name]', 'list every version of this one')
    .action(async (name?: string) =>
      context.print(await gather((page) => context.client.environments.list({ ...page, name })), environmentTable),
    );

  group
    .command('get')
    .description('describe an environment')
    .argument(...NAMED)
    .action(async (ref: string) => printEnvironment(context, await context.client.environments.get(ref)));

  addCarriedFlags(
    group
      .command('set')
      .description('replace what it gives to new boxes, or pin its bundle or its pool')
      .argument(...NAMED),
  )
    .option('--bundle <hash|latest>', 'the bundle that its boxes start with')
    .option('--pool <n|auto>', `keep this many of its boxes started, up to ${LIMITS.pinnedBoxes}; auto follows demand`)
    .action(async (ref: string, flags: CarriedFlags & { bundle?: string; pool?: string }) => {
      const changes = { ...carriedOf(flags), bundle: flags.bundle, pool: poolOf(flags.pool) };
      printEnvironment(context, await context.client.environments.set(ref, changes));
    });

  addRecipeVerbs(group, context);

  group
    .command('export')
    .description('save it as an OCI archive, which Podman and Docker load')
    .argument(...NAMED)
    .argument('<file>', 'the archive, or - for stdout')
    .action(async (ref: string, path: string) => {
      const { environments } = context.client;
      if (path === '-' && process.stdout.isTTY)
        throw new SandpenError('invalid_request', 'Stdout is a terminal.', 'Name a file.');
      const found = await environments.get(ref);
      const isFolder =
        path !== '-' && (/[\\/]$/.test(path) || statSync(path, { throwIfNoEntry: false })?.isDirectory());
      const file = isFolder ? join(path, `${exactly(found)}.tar`) : path;
      if (file === '-')
        for await (const chunk of await environments.archive(exactly(found))) await writeTo(process.stdout, chunk);
      else {
        await withProgress((options) => environments.export(exactly(found), file, options));
        const message = `Exported ${exactly(found)}. Load it: podman load -i ${shellQuote(file)}`;
        context.confirm({ name: found.name, version: found.version, file }, message);
      }
      noteNotInImage(found);
    });

  group
    .command('push')
    .description('push it to a registry, as an OCI image')
    .argument(...NAMED)
    .argument('<reference>', 'such as registry.example.com/team/app:1')
    .option('--secret <name>', 'holds user:password or a token (default: one whose hosts cover the registry)')
    .option(...DOCKER_LOGIN)
    .action(
      async (ref: string, reference: string, { secret, dockerLogin }: { secret?: string; dockerLogin?: boolean }) => {
        const { environments } = context.client;
        const login = dockerLogin ? findDockerLogin(reference) : undefined;
        const found = await environments.get(ref);
        const pushed = await withProgress((options) =>
          environments.push(exactly(found), reference, { secret, login, ...options }),
        );
        context.print(pushed, ({ digest }) => digest);
        note(`Pushed ${exactly(found)} to ${pushed.reference} (${formatSize(pushed.size)}).`);
        noteNotInImage(found);
      },
    );

  group
    .command('rm')
    .description('delete every version, or one; boxes that were made from it go on')
    .argument(...NAMED)
    .action(async (ref: string) => {
      await context.client.environments.remove(ref);
      context.confirm({ deleted: [ref] }, `Deleted ${ref}.`);
    });
};

const bundleTable = table<Bundle>(
  {
    HASH: ({ hash }) => hash,
    VERSION: ({ version }) => version,
    RELEASED: (each) => ago(each.released_at),
    CURRENT: ({ current }) => (current ? 'yes' : ''),
  },
  '',
);

export const bundle: Register = (parent, context) => {
  const group = parent.command('bundle').description('releases of the guest that runs in every box');
  group
    .command('release')
    .description('make the installed guest the one that boxes start with, and print its hash')
    .action(async () => context.print(await context.client.bundles.release(), ({ hash }) => hash));
  group
    .command('list')
    .description('list bundles, newest first')
    .action(async () => context.print(await context.client.bundles.list(), bundleTable));
};
