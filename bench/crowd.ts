import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { compare, type Sample, timed } from './measure.js';
import { bytesIn, readProc } from './proc.js';
import { inMb, type Row, timesAsLong } from './rows.js';
import { createToOutput, NO_POOL, type Server, startServer, timeCreate, timeEcho } from './server.js';

const FEW = 50;
const MANY = 1000;
const IDLE_MS = 3000;

/** The whole host's memory. What is neither free, cached from files nor a process's is the kernel's. */
async function hostMemory(): Promise<Record<'used' | 'processes' | 'cache', number>> {
  await sleep(IDLE_MS);
  const info = readProc('meminfo');
  const field = (name: string) => bytesIn(info, name);
  const cache = field('Cached') + field('Buffers') - field('Shmem');
  return { used: field('MemTotal') - field('MemFree') - cache, processes: field('AnonPages') + field('Shmem'), cache };
}

async function costs(server: Server): Promise<Record<'create' | 'command' | 'list', Sample>> {
  const [create] = await compare(20, () => timeCreate(server));
  await using box = await server.client.boxes.create();
  const [command] = await compare(500, () => timeEcho(box));
  const [list] = await compare(300, () => timed(() => server.client.boxes.list({ limit: FEW })));
  return { create, command, list };
}

export async function* benchCrowd(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'), NO_POOL);
  let live = 0;
  async function growTo(count: number): Promise<void> {
    for (; live < count; live += 2) await Promise.all([createToOutput(server.client), createToOutput(server.client)]);
  }

  const before = await hostMemory();
  await growTo(FEW);
  const few = await costs(server);
  await growTo(MANY);
  const after = await hostMemory();
  const many = await costs(server);

  const each = (part: keyof typeof before) => (after[part] - before[part]) / MANY;
  yield {
    work: "The host's memory for each of 1,000 live boxes",
    ours: inMb(each('used')),
    theirs: `Processes ${inMb(each('processes'))}, kernel ${inMb(each('used') - each('processes'))}`,
    result: `And ${inMb(each('cache'))} of file cache`,
  };
  const works = { create: 'A create with no pool, to first output', command: 'A command', list: 'A list of 50 boxes' };
  for (const [name, work] of Object.entries(works) as [keyof typeof works, string][])
    yield timesAsLong(`${work}, among 1,000`, `Among ${FEW},`, [many[name], few[name]]);
}
