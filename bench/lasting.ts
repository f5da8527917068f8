import { join } from 'node:path';
import type { Box } from '../src/sdk/index.js';
import { compare, expectOutput, inMs, type Row, type Sample, speedUp, timed } from './measure.js';
import { type Podman, preparePodman } from './podman.js';
import { type Server, startServer } from './server.js';

const ECHO = ['echo', 'hi'];
const CHAIN = 10;

async function* waking(server: Server, podman: Podman): AsyncGenerator<Row> {
  await using box = await server.client.boxes.create();
  await podman.run('run', '--detach', '--name=lasting', ...podman.container, 'sleep', '600');
  const ways = { paused: ['pause', ['pause'], 'unpause'], stopped: ['stop', ['stop', '--time=0'], 'start'] } as const;
  try {
    for (const [state, [verb, down, up]] of Object.entries(ways)) {
      const ours = () => box[verb]().then(() => timed(() => box.wake()));
      const theirs = () => podman.run(...down, 'lasting').then(() => timed(() => podman.run(up, 'lasting')));
      yield speedUp(`Wake from ${state}`, '', 'Podman', await compare(15, ours, theirs));
    }
  } finally {
    await podman.run('rm', '--force', '--time=0', 'lasting');
  }
}

function steady(work: string, beside: string, [ours, theirs]: Sample[]): Row {
  const result = `${((ours?.median ?? 0) / (theirs?.median ?? 1)).toFixed(2)} × the time`;
  return { work, ours: inMs(ours), theirs: `${beside} ${inMs(theirs)}`, result, goal: 'about 1 ×' };
}

/** In files of a megabyte, as an install leaves many. They are flushed first, which is the writer's cost. */
async function fill(box: Box, megabytes: number): Promise<void> {
  await box.exec(`head -c ${megabytes}M /dev/urandom | split -b 1M -a 3 - part; sync -f .`);
}

async function* promoting(server: Server, podman: Podman): AsyncGenerator<Row> {
  const { boxes, environments } = server.client;
  const promoteOf = (megabytes: number) => async () => {
    await environments.remove(`of-${megabytes}`).catch(() => {});
    await using box = await boxes.create();
    await fill(box, megabytes);
    return await timed(() => box.promote({ name: `of-${megabytes}` }));
  };
  yield steady('Promote with 1 GB', 'With 100 MB', await compare(5, promoteOf(1024), promoteOf(100)));

  const createFrom = (megabytes: number) => async () => {
    await server.settle();
    const began = performance.now();
    await using box = await boxes.create({ environment: `of-${megabytes}` });
    expectOutput((await box.exec(ECHO)).stdout, 'hi');
    return performance.now() - began;
  };
  const plain = () => timed(() => podman.run('run', '--replace', '--name=plain', ...podman.container, ...ECHO));
  const [large, small, theirs] = await compare(15, createFrom(1024), createFrom(100), plain);
  await podman.run('rm', 'plain');
  yield steady(
    'Create from an environment of 1 GB, to first output',
    'Of 100 MB',
    [large, small].flatMap((each) => each ?? []),
  );
  yield speedUp(
    'The same',
    '',
    'Podman, with no layer,',
    [large, theirs].flatMap((each) => each ?? []),
  );

  const promoteNumber = (number: number) => async () => {
    await using box = await boxes.create();
    let ms = 0;
    for (let made = 0; made < number; made++)
      ms = await fill(box, 1)
        .then(server.settle)
        .then(() => timed(() => box.promote({ name: 'chain' })));
    return ms;
  };
  yield steady('The tenth promote of a chain', 'The first', await compare(5, promoteNumber(CHAIN), promoteNumber(1)));
}

export async function* benchLasting(folder: string): AsyncGenerator<Row> {
  const podman = await preparePodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'), { SANDPEN_POOL_SIZE: '0' });
  yield* waking(server, podman);
  yield* promoting(server, podman);
}
