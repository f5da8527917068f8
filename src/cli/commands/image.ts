import type { Image } from '../../api/images.js';
import { shellQuote } from '../../api/shell-words.js';
import { formatSize } from '../../api/units.js';
import type { CopyOptions } from '../../sdk/copy.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import { DOCKER_LOGIN, findDockerLogin } from '../docker-login.js';
import { ago, note, table, withProgress } from '../print.js';

const imageTable = table<Image>(
  {
    NAME: ({ name }) => name,
    SOURCE: ({ source }) => source,
    DIGEST: ({ digest }) => digest?.slice(0, 19),
    SIZE: ({ size }) => (size === null ? null : formatSize(size)),
    ADDED: ({ created_at }) => created_at && ago(created_at),
  },
  'There are no images.',
);

export const image: Register = (parent, context) => {
  const group = parent.command('image').description('the root filesystems that boxes start from');

  async function add(verb: string, work: (options: CopyOptions) => Promise<Image>): Promise<void> {
    context.print(await withProgress(work), ({ name, size }) => {
      note(`${verb} ${name} (${formatSize(size ?? 0)}). Start a box from it with --image ${shellQuote(name)}.`);
      return undefined;
    });
  }

  group
    .command('pull')
    .description('pull an image from a registry, or bring it up to date')
    .argument('<reference>', 'such as debian:12, or REGISTRY/NAME[:TAG][@DIGEST]')
    .option('--secret <name>', 'holds user:password or a token (default: one whose hosts cover the registry)')
    .option(...DOCKER_LOGIN)
    .action((reference: string, { secret, dockerLogin }: { secret?: string; dockerLogin?: boolean }) => {
      const login = dockerLogin ? findDockerLogin(reference) : undefined;
      return add('Pulled', (options) => context.client.images.pull(reference, { secret, login, ...options }));
    });

  group
    .command('import')
    .description('import a `docker save` or OCI archive, which may be compressed')
    .argument('<file>', 'the archive, or - for stdin')
    .requiredOption('--name <name>', 'what to call it: NAME or NAME:TAG')
    .action((file: string, { name }: { name: string }) =>
      add('Imported', (options) =>
        context.client.images.import(file === '-' ? process.stdin : file, { name, ...options }),
      ),
    );

  group
    .command('list')
    .description('list images')
    .action(async () => context.print(await gather(context.client.images.list), imageTable));

  group
    .command('rm')
    .description('remove an image; boxes that were made from it keep working')
    .argument('<image>', 'its name or id')
    .action(async (name: string) => {
      await context.client.images.remove(name);
      context.confirm({ deleted: [name] }, `Removed ${name}.`);
    });
};
