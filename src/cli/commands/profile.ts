import { readServerFile } from '../../api/home.js';
import { LOCAL_PROFILE } from '../../sdk/profiles.js';
import type { Register } from '../context.js';
import { table } from '../print.js';

const profileTable = table<{ name: string; url: string | null; default: boolean }>(
  { NAME: ({ name }) => name, URL: ({ url }) => url, DEFAULT: (item) => (item.default ? 'yes' : '') },
  '',
);

export const profile: Register = (parent, context) => {
  const { profiles, home } = context;
  const group = parent.command('profile').description('the servers and keys that this user has');

  group
    .command('list')
    .description('list profiles')
    .action(() => {
      const items = [LOCAL_PROFILE, ...profiles.names].map((name) => ({
        name,
        url: (name === LOCAL_PROFILE ? readServerFile(home) : profiles.read(name))?.url ?? null,
        default: name === (profiles.defaultName ?? LOCAL_PROFILE),
      }));
      context.print({ items, next_cursor: null }, profileTable);
    });

  group
    .command('use')
    .description('make a profile the default')
    .argument('<name>', 'its name, or local')
    .action((name: string) => profiles.setDefault(name));

  group
    .command('rm')
    .description('forget a profile; its key works until it is revoked')
    .argument('<name>', 'its name')
    .action((name: string) => profiles.remove(name));
};
