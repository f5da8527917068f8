import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { BoxOptions } from '../src/sdk/box.js';
import { buildImage, ociArchive } from '../test/support/images.js';
import { CHARTED } from './chart.js';
import { compare } from './measure.js';
import { type Podman, startPodman } from './podman.js';
import { run } from './programs.js';
import { type Row, timesAsFast } from './rows.js';
import { NO_POOL, NODE_VERSION, type Server, startServer, timeCreate, warmUp } from './server.js';

/** The uncounted rounds that go first are what puts an image or an environment in use. No pool is pinned. */
const ROUNDS = 25;

async function besidePodman(
  work: string,
  [server, options]: [Server, BoxOptions],
  [podman, container]: [Podman, string[]],
): Promise<Row> {
  async function theirs(): Promise<number> {
    await server.settle();
    return podman.timeToOutput(['run', '--rm', ...container, ...NODE_VERSION], 'v');
  }
  await warmUp(server);
  return timesAsFast(work, 'Podman', await compare(ROUNDS, () => timeCreate(server, options), theirs));
}

export async function* benchPool(folder: string): AsyncGenerator<Row> {
  await using podman = await startPodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'));
  yield await besidePodman(CHARTED.pool.work, [server, {}], [podman, podman.container]);
}

export async function* benchCold(folder: string): AsyncGenerator<Row> {
  await using podman = await startPodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'), NO_POOL);
  yield await besidePodman(CHARTED.cold.work, [server, {}], [podman, podman.container]);
}

export async function* benchEnvironment(folder: string): AsyncGenerator<Row> {
  await using podman = await startPodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'));
  {
    await using source = await server.client.boxes.create();
    await source.exec('head -c 10M /dev/urandom | split -b 100K - part');
    await source.promote({ name: 'bench' });
  }
  const work = 'The same, from an environment in steady use';
  yield await besidePodman(work, [server, { environment: 'bench' }], [podman, podman.container]);
}

/** Both sides get the same layer: this Node, and the libraries that it needs. */
export async function* benchImage(folder: string): AsyncGenerator<Row> {
  await using podman = await startPodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'));
  const layer = join(folder, 'layer.tar');
  const libraries = (await run(['ldd', process.execPath])).match(/\/\S+/g) ?? [];
  const asUsrBin = '--transform=s,.*/node$,usr/bin/node,';
  await run(['tar', '--create', '--dereference', asUsrBin, `--file=${layer}`, process.execPath, ...libraries]);
  const image = await buildImage([await readFile(layer)], { compression: 'none' });
  await server.client.images.import(await ociArchive(image), { name: 'bench' });
  await podman.run('import', '--quiet', layer, 'bench');
  await run(['sync', '--file-system', folder]);
  const work = 'The same, from an image in steady use';
  yield await besidePodman(work, [server, { image: 'bench' }], [podman, [...podman.limits, 'localhost/bench']]);
}
