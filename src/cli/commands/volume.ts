import { formatSize } from '../../api/units.js';
import type { Volume } from '../../api/volumes.js';
import { gather } from '../../sdk/pages.js';
import type { Register } from '../context.js';
import { LIMIT, size } from '../flags.js';
import { ago, table } from '../print.js';
import { addCopyVerb } from './copy.js';
import { fileTable } from './holder.js';

const volumeTable = table<Volume>(
  {
    NAME: ({ name }) => name,
    SIZE: (volume) => (volume.size === null ? 'not limited' : formatSize(volume.size)),
    BOXES: ({ boxes }) => boxes.join(' '),
    WORKSPACES: ({ workspaces }) => workspaces.join(' '),
    SKILLS: ({ skills }) => skills.join(' '),
    CREATED: ({ created_at }) => ago(created_at),
  },
  'There are no volumes. Make one: sandpen volume create NAME',
);

export const volume: Register = (parent, context) => {
  const group = parent.command('volume').description('folders that outlive boxes, and that many can mount at once');

  group
    .command('create')
    .description('make an empty volume, and print its name')
    .argument('<name>', 'what --volume calls it')
    .option('--size <size>', 'its limit, such as 10G', size)
    .action(async (name: string, flags: { size?: number }) =>
      context.print(await context.client.volumes.create({ name, size: flags.size }), (made) => made.name),
    );

  group
    .command('list')
    .description('list volumes and what mounts them, newest first')
    .option(...LIMIT)
    .action(async ({ limit }: { limit?: number }) =>
      context.print(await gather(context.client.volumes.list, limit), volumeTable),
    );

  group
    .command('ls')
    .description('list a folder of a volume')
    .argument('<name>', "the volume's name or id")
    .argument('[path]', 'by default its top')
    .action(async (name: string, path: string | undefined) => {
      const files = context.client.volumes.files(name);
      context.print(await gather((page) => files.list(path, page)), fileTable);
    });

  // By id, so that a copy into itself is noticed under either name.
  addCopyVerb(group, 'NAME:/PATH', async (name) => {
    const { volumes } = context.client;
    return { files: volumes.files((await volumes.get(name)).id) };
  });

  group
    .command('rm')
    .description('delete volumes that nothing mounts, and their files')
    .argument('<names...>', 'names or ids')
    .action(async (deleted: string[]) => {
      const { volumes } = context.client;
      // A mistyped name then deletes none.
      const found = await Promise.all(deleted.map((name) => volumes.get(name)));
      for (const id of new Set(found.map((each) => each.id))) await volumes.remove(id);
      context.confirm({ deleted }, `Deleted ${deleted.join(', ')}.`);
    });
};
