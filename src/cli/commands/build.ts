import { buffer } from 'node:stream/consumers';
import { Option } from 'commander';
import type { Build, BuildLog } from '../../api/builds.js';
import { SandpenError } from '../../api/errors.js';
import { LIMITS } from '../../api/limits.js';
import { formatDuration, formatSize } from '../../api/units.js';
import type { BuildOptions } from '../../sdk/build-types.js';
import { gather } from '../../sdk/pages.js';
import type { Context, Register } from '../context.js';
import { addServiceFlags, cores, duration, LIMIT, repeated, type ServiceFlags, serviceOf, size } from '../flags.js';
import { ago, fields, note, plain, table, withProgress } from '../print.js';

const BUILD = ['<build>', "its id, or an environment's name for the newest"] as const;

interface BuildFlags extends ServiceFlags, Pick<BuildOptions, 'name' | 'file' | 'devcontainer' | 'target' | 'allow'> {
  buildArg?: string[];
  include?: string[];
  localEnv?: string[];
  secret?: string[];
  cache: boolean;
  memory?: number;
  cpus?: number;
  timeout?: number;
  detach?: boolean;
}

const PREFIXES = { step: '=> ', cached: '=> CACHED ', output: '   ', note: '', warning: 'warning: ' };

function linesOf({ kind, text }: BuildLog): string {
  const lines = text.replaceAll('\t', '    ').split('\n');
  return lines.map((line) => `${PREFIXES[kind]}${plain(line)}`.trimEnd()).join('\n');
}

/** As with Docker, a bare name takes its value from here, and is left out if it has none. */
function argsOf(given: string[] = []): Record<string, string> {
  const pairs = given
    .map((text) => text.split(/=(.*)/s))
    .map(([name = '', value = process.env[name]]) => [name, value]);
  return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
}

const on_log = (entry: BuildLog) => note(linesOf(entry));

export async function buildAndFollow(context: Context, options: BuildOptions): Promise<Build> {
  const { builds } = context.client;
  return followBuild(context, await withProgress((progress) => builds.start({ ...options, ...progress, on_log })));
}

/** Puts the log on stderr. Ctrl+C cancels the build, while any other end of this client leaves it running. */
export function followBuild({ client }: Context, { id }: Build): Promise<Build> {
  // If this fails, so does the wait below.
  const cancel = () => void client.builds.cancel(id).catch(() => {});
  process.once('SIGINT', cancel);
  return client.builds.wait(id, { on_log }).finally(() => process.off('SIGINT', cancel));
}

async function readStdin(): Promise<string> {
  const { decodeText } = await import('../../protocol/text.js');
  return decodeText(await buffer(process.stdin), 'The Dockerfile on stdin');
}

export const build: Register = (parent, context) => {
  const command = parent
    .command('build')
    .description('build an environment from a Dockerfile or a devcontainer')
    .argument('[dir]', 'the folder that COPY reads', '.')
    .requiredOption('--name <environment>', 'the environment that gets a new version')
    .option('-f, --file <file>', 'a Dockerfile, - for stdin, or a devcontainer.json (default: DIR/Dockerfile)')
    .addOption(new Option('--devcontainer', "build the folder's devcontainer").conflicts('file'))
    .option('--target <stage>', 'the stage to build (default: the last)')
    .option('--build-arg <K=V>', 'the value of an ARG; a bare name takes it from here', repeated)
    .option('--include <glob>', 'send these credential files, which would be left out', repeated)
    .option('--local-env <name>', 'let the devcontainer read this variable of yours', repeated)
    .option('--no-cache', 'run every step anew')
    .option('--allow <host>', "let steps reach this, in place of the package managers' sets", repeated)
    .option('--secret <name>', "give steps its placeholder, and allow the secret's hosts", repeated);
  addServiceFlags(command)
    .option('--memory <size>', 'the memory limit of its steps, and then of its boxes', size)
    .option('--cpus <n>', 'the CPU limit of its boxes, in cores', cores)
    .option('--timeout <duration>', `then it fails (default: ${formatDuration(LIMITS.buildSeconds)})`, duration)
    .option('-d, --detach', "print the build's id, and do not wait")
    .action(async (dir: string, flags: BuildFlags) => {
      const { name, file, devcontainer, target, allow, memory, cpus, timeout } = flags;
      const options = {
        ...{ dir, name, devcontainer, target, allow, memory, cpus, timeout, ...serviceOf(flags) },
        ...(file === '-' ? { dockerfile: await readStdin() } : { file }),
        build_args: argsOf(flags.buildArg),
        include: flags.include,
        local_env: flags.localEnv,
        no_cache: !flags.cache,
        secrets: flags.secret,
      };
      if (flags.detach) {
        const started = await withProgress((progress) =>
          context.client.builds.start({ ...options, ...progress, on_log }),
        );
        return context.print(started, ({ id }) => id);
      }
      const built = await buildAndFollow(context, options);
      note(`Built. Try it: sandpen run --environment ${name} -it -- sh`);
      context.print(built, ({ version }) => `${name}@${version}`);
    });
};

const buildTable = table<Build>(
  {
    ID: ({ id }) => id,
    NAME: ({ name }) => name,
    VERSION: ({ version }) => version,
    STATE: ({ state }) => state,
    STARTED: ({ created_at }) => ago(created_at),
  },
  'There are no builds. Start one: sandpen build --name NAME',
);

function describe({ error, allow, secrets, steps, cached_steps, ...others }: Build): string {
  const counts = others.ended_at && `${steps}, of which ${cached_steps} cached`;
  const described = fields({ ...others, allow: allow.join(', '), secrets: secrets.join(' '), steps: counts });
  const why = error ? [error.message, error.hint].flatMap((text) => text.split('\n')).map(plain) : [];
  return [described, ...why].join('\n');
}

export const builds: Register = (parent, context) => {
  const group = parent.command('builds').description('the builds that are running or have ended, and their cache');

  group
    .command('list')
    .description('list builds, newest first')
    .argument('[name]', 'only those of this environment')
    .option(...LIMIT)
    .action(async (name: string | undefined, { limit }: { limit?: number }) =>
      context.print(await gather((page) => context.client.builds.list({ ...page, name }), limit), buildTable),
    );

  group
    .command('get')
    .description('describe a build')
    .argument(...BUILD)
    .action(async (ref: string) => context.print(await context.client.builds.get(ref), describe));

  group
    .command('logs')
    .description("print a build's log")
    .argument(...BUILD)
    .option('-f, --follow', 'until it ends, and then fail unless it succeeded')
    .action(async (ref: string, { follow }: { follow?: boolean }) => {
      const print = (entry: BuildLog) => context.print(entry, linesOf);
      if (follow) await context.client.builds.wait(ref, { on_log: print });
      else for await (const entry of context.client.builds.logs(ref)) print(entry);
    });

  group
    .command('cancel')
    .description('cancel a build; the steps that it finished stay cached')
    .argument(...BUILD)
    .action(async (ref: string) => {
      const ended = await context.client.builds.cancel(ref);
      if (ended.state === 'cancelled') return context.confirm(ended, `Cancelled ${ended.id}.`);
      throw new SandpenError(
        'wrong_state',
        `The build has ${ended.state} already.`,
        `See it: sandpen builds get ${ended.id}`,
      );
    });

  group
    .command('box')
    .description('make a box at the last good step of a failed build, and print its id')
    .argument(...BUILD)
    .option('--name <name>', 'a name for the box')
    .action(async (ref: string, { name }: { name?: string }) => {
      const box = await context.client.builds.createBox(ref, { name });
      context.print(box.info, ({ id }) => id);
    });

  group
    .command('cache')
    .description("measure the org's cache of steps")
    .action(async () =>
      context.print(await context.client.builds.cache(), (cache) =>
        fields({ entries: cache.entries, size: formatSize(cache.size), max_size: formatSize(cache.max_size) }),
      ),
    );

  group
    .command('prune')
    .description('empty that cache; environments keep their layers')
    .action(async () => {
      await context.client.builds.prune();
      context.confirm(await context.client.builds.cache(), 'Emptied the cache of builds.');
    });
};
