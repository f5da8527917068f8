import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Argument, Option } from 'commander';
import { hasCode, ignore, SandpenError } from '../../../api/errors.js';
import { readServerFile, startOf } from '../../../api/home.js';
import type { PoolStatus, ServerStatus } from '../../../api/server.js';
import {
  fallbackOf,
  parseSetting,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
  type SettingTexts,
} from '../../../api/settings.js';
import { formatSize } from '../../../api/units.js';
import { Sandpen } from '../../../sdk/client.js';
import { type Connection, chooseConnection } from '../../../sdk/connection.js';
import { startEmbedded } from '../../../sdk/embedded.js';
import { LOCAL_PROFILE, writeLine } from '../../../sdk/profiles.js';
import type { Context, Register } from '../../context.js';
import { asSandpenError, fields, note, table } from '../../print.js';
import { readKept, readSettings, traceSetting } from '../../settings.js';
import { requireSetUp } from '../../setup.js';
import { backup } from './backup.js';

const start: Register = (group, context) => {
  const command = group.command('start').description('run a server in the foreground');
  const options = SETTING_NAMES.map((name) => {
    const { value, help } = SETTINGS[name];
    const fallback = fallbackOf(name);
    const option = new Option(`--${name} <${value.toLowerCase()}>`, fallback ? `${help} (default: ${fallback})` : help);
    command.addOption(option);
    return [name, option.attributeName()] as const;
  });

  async function serve(flags: SettingTexts, embedded: boolean): Promise<void> {
    const { home } = context;
    const settings = readSettings(home, flags);
    if (!embedded && settings.driver === 'local') await requireSetUp(home, { runtime: settings.runtime });

    const stopping = new AbortController();
    // A second signal finds no listener, and ends the process at once.
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => stopping.abort());
    const { runServer } = await import('../../../server/main.js');
    function onReady(url: string): void {
      if (embedded || context.json) process.stdout.write(`${JSON.stringify({ url, pid: process.pid })}\n`);
      else if (process.stderr.isTTY) note(`Sandpen is serving at ${url}. Ctrl+C stops it, and boxes keep running.`);
    }
    await runServer({ home, settings, embedded, stopping, onReady });
  }

  command.addOption(new Option('--embedded').hideHelp()).action(async (given: Record<string, string | undefined>) => {
    const embedded = given.embedded !== undefined;
    try {
      await serve(Object.fromEntries(options.map(([name, attribute]) => [name, given[attribute]])), embedded);
    } catch (error) {
      // The client that started this server reads the error from stdout.
      const { code, message, hint } = asSandpenError(error);
      if (embedded) process.stdout.write(`${JSON.stringify({ error: { code, message, hint } })}\n`);
      throw error;
    }
  });
};

async function neverStart(): Promise<void> {
  throw new SandpenError(
    'unreachable',
    'No server is running.',
    'Any other command starts one, as does: sandpen server start',
  );
}

export function enforcedLimits({ enforced }: ServerStatus, are: boolean): string {
  return Object.entries(enforced)
    .flatMap(([limit, is]) => (is === are ? [limit] : []))
    .join(', ');
}

/** An agent's profile becomes the default, which should not lock the owner out of stopping their own server. */
async function toStop(context: Context): Promise<Connection> {
  const connection = context.connect(neverStart);
  const byDefault = connection.profile && !context.profile && !process.env.SANDPEN_PROFILE;
  if (!byDefault || connection.profile === LOCAL_PROFILE) return connection;
  const isOwn = (await connection.locate(false)).url === readServerFile(context.home)?.url;
  return isOwn ? chooseConnection({ profile: LOCAL_PROFILE }, neverStart) : connection;
}

export async function stopAndWait(client: Sandpen, all: boolean): Promise<void> {
  const { url, pid } = await client.server.status();
  const started = /^https?:\/\/(localhost|127\.|\[::1\])/.test(url) ? startOf(pid) : undefined;
  await client.server.stop({ all });
  const runs = async () =>
    started ? startOf(pid) === started : await client.server.status().catch(ignore('unreachable'));
  while (await runs()) await sleep(20);
}

const poolTable = table<PoolStatus>(
  {
    POOL: ({ environment, version, image }) =>
      environment ? `environment ${environment}${version ? `@${version}` : ''}` : `image ${image}`,
    ORG: ({ org_id }) => org_id,
    MEMORY: ({ memory }) => memory && formatSize(memory),
    DISK: ({ disk }) => disk && formatSize(disk),
    READY: ({ ready, size }) => `${ready} of ${size}`,
    HITS: ({ hits }) => hits,
    MISSES: ({ misses }) => misses,
    NOTE: ({ pinned, wanted, size, error }) =>
      [pinned && 'pinned', size < wanted && `no room for ${wanted}`, error].filter(Boolean).join('; '),
  },
  '',
);

const control: Register = (group, context) => {
  group
    .command('status')
    .description('describe the server; it never starts one')
    .action(async () => {
      const status = await new Sandpen({ connection: context.connect(neverStart) }).server.status();
      const { url, pid, version, driver, pool, pools = [] } = status;
      const enforced = enforcedLimits(status, true) || 'no limit';
      const served = pool.hits || pool.misses ? ` (hits ${pool.hits}, misses ${pool.misses})` : '';
      const facts = fields({
        url,
        pid,
        version,
        driver,
        enforced,
        pool: `${pool.ready} of ${pool.size} ready${served}`,
      });
      context.print(status, () =>
        pools.length > 0 ? `${facts}\n\n${poolTable({ items: pools, next_cursor: null })}` : facts,
      );
    });

  group
    .command('stop')
    .description('stop the server; boxes keep running')
    .option('--all', 'stop the boxes too, and delete none')
    .action(async ({ all = false }: { all?: boolean }) => {
      const connection = await toStop(context);
      const { home } = context;
      const isLocal = connection.profile === LOCAL_PROFILE;
      // Boxes outlive their server, and only a server can stop them.
      if (isLocal && all && existsSync(home.ownerKeyFile)) await startEmbedded(home);
      try {
        await stopAndWait(new Sandpen({ connection, reconnect_timeout: 0 }), all);
        note(all ? 'The server and its boxes have stopped.' : 'The server has stopped. Its boxes keep running.');
      } catch (error) {
        if (!isLocal || !hasCode(error, 'unreachable') || readServerFile(home)?.alive) throw error;
        note('No server is running.');
      }
      context.print({ stopped: true });
    });
};

interface Shown {
  name: string;
  value: string | null;
  source: string;
}

const settingTable = table<Shown>(
  { NAME: ({ name }) => name, VALUE: ({ value }) => value, FROM: ({ source }) => source },
  '',
);

const config: Register = (parent, context) => {
  const { home } = context;
  const group = parent.command('config').description("keep settings for this machine's server");
  const named = () => new Argument('<name>', 'a flag of `server start`, without its dashes').choices(SETTING_NAMES);

  function show(name: SettingName): Shown {
    const { text, source } = traceSetting(name, {}, readKept(home));
    return { name, value: text?.replace(/(:\/\/[^:/@]*):[^/]*@/, '$1:***@') ?? null, source };
  }

  function keep(name: SettingName, text: string | undefined): void {
    writeLine(home.settingsFile, JSON.stringify({ ...readKept(home), [name]: text }, null, 2));
    if (readServerFile(home)?.alive) note('It applies when the server next starts: sandpen server stop');
    context.print(show(name));
  }

  group
    .command('set')
    .description('keep a setting')
    .addArgument(named())
    .argument('<value>', 'as for the flag')
    .action((name: SettingName, text: string) => {
      parseSetting(name, text, name);
      keep(name, text);
    });

  group
    .command('unset')
    .description('forget a setting')
    .addArgument(named())
    .action((name: SettingName) => keep(name, undefined));

  group
    .command('get')
    .description('print one setting')
    .addArgument(named())
    .action((name: SettingName) => context.print(show(name), ({ value }) => value ?? undefined));

  group
    .command('list')
    .description('list the settings, and where each comes from')
    .action(() => context.print({ items: SETTING_NAMES.map(show), next_cursor: null }, settingTable));
};

const keys: Register = (group, context) => {
  group
    .command('keys')
    .description('make the keys that several servers share, for --keys-dir')
    .argument('<dir>', 'files that are there already are kept')
    .action(async (dir: string) => {
      const { generateKeys } = await import('../../../server/main.js');
      const folder = resolve(dir);
      const added = await generateKeys(folder);
      if (context.json) context.print({ folder, added });
      else if (added.length === 0) note(`${folder} has all the keys already.`);
      else note(`Added ${added.join(', ')} to ${folder}. Keep a copy: nothing else opens the vault.`);
    });

  group
    .command('rotate-key')
    .description("replace the vault's key, and encrypt every secret and variable anew; boxes keep running")
    .argument('[dir]', "a folder for --keys-dir (default: this server's keys)")
    .action(async (dir?: string) => {
      const { home } = context;
      const { rotateKey } = await import('../../../server/main.js');
      const folder = rotateKey(dir ? resolve(dir) : readSettings(home)['keys-dir'], home.data);
      const server = readServerFile(home);
      // Only a server that a client started can be started again from here with the same settings.
      const restarts = !dir && server?.alive === true && server.embedded;
      if (restarts) {
        await stopAndWait(
          new Sandpen({ connection: chooseConnection({ profile: LOCAL_PROFILE }), reconnect_timeout: 0 }),
          false,
        );
        await startEmbedded(home);
      }
      if (context.json) context.print({ folder, in_use: restarts });
      else if (restarts) note('The vault has a new key. Tickets and E2B tokens that were handed out have ended.');
      else
        note(
          `${folder} has a new key. It takes over at the next start: stop every server that uses it, then start them.`,
        );
    });
};

export const server: Register = (parent, context) => {
  const group = parent.command('server').description('start, inspect and stop a server');
  for (const register of [start, control, config, backup, keys]) register(group, context);
};
