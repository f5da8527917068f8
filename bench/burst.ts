import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { send } from '../src/sdk/http.js';
import { type Box, Sandpen } from '../src/sdk/index.js';
import { CHARTED } from './chart.js';
import { compare, summarize, timed } from './measure.js';
import { startPodman } from './podman.js';
import { figure, type Row, timesAsFast } from './rows.js';
import { createToOutput, NODE_VERSION, type Server, startServer, timeCreate } from './server.js';

const AT_ONCE = 100;
const BY_ONE_ORG = 200;
const HEALTH_EVERY_MS = 10;
const OTHER_CREATE_EVERY_MS = 200;

function atOnce<Result>(count: number, work: () => Promise<Result>): Promise<Result[]> {
  return Promise.all(Array.from({ length: count }, work));
}

async function timeBurst(server: Server): Promise<{ ms: number; boxes: Box[] }> {
  await server.settle();
  const began = performance.now();
  const made = await atOnce(AT_ONCE, () => createToOutput(server.client, {}, ['sh', '-c', 'node -v']));
  return { ms: Math.max(...made.map(({ outputAt }) => outputAt)) - began, boxes: made.map(({ box }) => box) };
}

/** Boxes and containers live on until all have printed, so that neither side cleans up within its own time. */
export async function* benchBurst(folder: string): AsyncGenerator<Row> {
  let round = 0;
  const repeats: number[] = [];
  // Each round has a new server, which has earned no pool in the round before.
  async function ours(): Promise<number> {
    await using server = await startServer(join(folder, `home${++round}`));
    await timeCreate(server);
    const { ms, boxes } = await timeBurst(server);
    await Promise.all(boxes.map((box) => box.delete()));
    repeats.push((await timeBurst(server)).ms);
    return ms;
  }
  async function theirs(): Promise<number> {
    await using podman = await startPodman(join(folder, `podman${round}`));
    await podman.run('run', '--rm', ...podman.container, 'true');
    const args = ['run', ...podman.container, 'sh', '-c', 'node -v; exec sleep 600'];
    const starts = await atOnce(AT_ONCE, () => podman.prepare(args, 'v'));
    return await timed(() => Promise.all(starts.map((start) => start().firstOutput())));
  }
  const [first, podman] = await compare(2, ours, theirs);
  yield timesAsFast(CHARTED.burst.work, 'Podman', [first, podman]);
  yield timesAsFast('A second 100, once the first have earned a pool', 'Podman', [summarize(repeats), podman]);
}

/** As for one-off jobs, each box or container is removed once it has printed, while others still start. */
export async function* benchJobs(folder: string): AsyncGenerator<Row> {
  let round = 0;
  async function ours(): Promise<number> {
    await using server = await startServer(join(folder, `home${++round}`));
    await timeCreate(server);
    await server.settle();
    const began = performance.now();
    const printed = await atOnce(AT_ONCE, async () => {
      const { box, outputAt } = await createToOutput(server.client);
      await box.delete();
      return outputAt;
    });
    return Math.max(...printed) - began;
  }
  async function theirs(): Promise<number> {
    await using podman = await startPodman(join(folder, `podman${round}`));
    await podman.run('run', '--rm', ...podman.container, 'true');
    const starts = await atOnce(AT_ONCE, () =>
      podman.prepare(['run', '--rm', ...podman.container, ...NODE_VERSION], 'v'),
    );
    const began = performance.now();
    const printed = await Promise.all(
      starts.map(async (start) => {
        const { firstOutput, exit } = start();
        await exit();
        return firstOutput();
      }),
    );
    return Math.max(...printed) - began;
  }
  yield timesAsFast('100 at once, each removed as soon as it has printed', 'Podman', await compare(2, ours, theirs));
}

/** How the server treats everybody else while one org asks for many boxes. */
export async function* benchFairness(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const { client, url } = server;
  const org = await client.orgs.create({ name: 'other' });
  const { key } = await client.keys.create({ org: org.id, scopes: ['boxes:read', 'boxes:write'] });
  const other = new Sandpen({ url, apiKey: key });
  const health = async () => (await send(new URL('/health', url), { method: 'GET', headers: {} })).json();
  await (await other.boxes.create()).delete();
  await server.settle();

  let created = 0;
  let isOver = false;
  async function sample(everyMs: number, work: () => Promise<unknown>) {
    const samples: { ms: number; overtaken: number }[] = [];
    for (await sleep(everyMs); !isOver; await sleep(everyMs)) {
      const before = created;
      const ms = await timed(work);
      samples.push({ ms, overtaken: created - before });
    }
    const times = samples.map(({ ms }) => ms);
    return {
      ours: `${figure(Math.max(...times))} ms`,
      theirs: `Median of ${times.length}: ${figure(summarize(times).median)} ms`,
      overtaken: Math.max(...samples.map(({ overtaken }) => overtaken)),
    };
  }
  const crowd = atOnce(BY_ONE_ORG, () => client.boxes.create().then(() => created++)).finally(() => {
    isOver = true;
  });
  const [answers, creates] = await Promise.all([
    sample(HEALTH_EVERY_MS, health),
    sample(OTHER_CREATE_EVERY_MS, () => other.boxes.create()),
    crowd,
  ]);
  yield { work: `The slowest \`/health\`, during ${BY_ONE_ORG} creates by one org`, ...answers };
  yield { work: "Another org's slowest create, meanwhile", ...creates, result: `Behind at most ${creates.overtaken}` };
}
