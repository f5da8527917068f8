import { SandpenError } from '../../api/errors.js';
import type { StoredObject } from '../../api/storage.js';
import { formatSize } from '../../api/units.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import { writeTo } from '../exec/sinks.js';
import { LIMIT } from '../flags.js';
import { ago, table, withProgress } from '../print.js';

const objectTable = table<StoredObject>(
  { KEY: ({ key }) => key, SIZE: ({ size }) => formatSize(size), STORED: ({ created_at }) => ago(created_at) },
  'Nothing is stored. Store a file: sandpen storage put FILE',
);

function keysOf(...given: (string | undefined)[]): [string, ...string[]] {
  const [first, ...rest] = given.filter((key) => key !== undefined);
  if (first) return [first, ...rest];
  throw new SandpenError('invalid_request', 'No key is given, or an empty one.', 'See the keys: sandpen storage list');
}

export const storage: Register = (parent, context) => {
  const group = parent.command('storage').description('the inputs and outputs of skill runs');

  group
    .command('put')
    .description('store a file, and print its key')
    .argument('<file>', 'a path, or - for stdin')
    .option('--name <name>', 'the file name that skills see (default: its own)')
    .action(async (file: string, { name }: { name?: string }) => {
      const { storage } = context.client;
      const object = await withProgress((options) =>
        file === '-' ? storage.put(name ?? 'stdin', process.stdin) : storage.upload(file, { ...options, name }),
      );
      context.print(object, ({ key }) => key);
    });

  group
    .command('get')
    .description('fetch an object')
    .argument('[key]', 'in place of --key')
    .option('--key <key>', "the object's key")
    .option('-o, --output <file>', 'a file to overwrite, or a folder (default: stdout)')
    .action(async (given: string | undefined, { key: flagged, output = '-' }: { key?: string; output?: string }) => {
      const { storage } = context.client;
      const [key] = keysOf(flagged, given);
      if (output === '-' || output === '/dev/stdout') {
        for await (const chunk of await storage.stream(key)) await writeTo(process.stdout, chunk);
        return;
      }
      const object = await withProgress((options) => storage.download(key, output, options));
      context.confirm(object, `Wrote ${formatSize(object.size)} to ${output}.`);
    });

  group
    .command('list')
    .description('list objects, newest first')
    .option(...LIMIT)
    .option('--search <text>', 'only those whose name holds this')
    .action(async ({ limit, search }: { limit?: number; search?: string }) =>
      context.print(await gather((page) => context.client.storage.list({ ...page, search }), limit), objectTable),
    );

  group
    .command('rm')
    .description('delete objects')
    .argument('[keys...]', 'in place of --key')
    .option('--key <key>', "the object's key")
    .action(async (given: string[], { key }: { key?: string }) => {
      const deleted = keysOf(key, ...given);
      for (const each of deleted) await context.client.storage.remove(each);
      context.confirm({ deleted }, `Deleted ${deleted.join(', ')}.`);
    });
};
