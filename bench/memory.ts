import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sum } from './measure.js';
import { allPids, bytesIn, pidNamespaceOf, readProc } from './proc.js';
import { inMb, type Row } from './rows.js';
import { NO_POOL, startServer, timeEcho } from './server.js';

const BOXES = 20;
const COMMANDS = 1000;
/** A box counts as idle this long after its last command. */
const IDLE_MS = 5000;

interface Memory {
  pss: number;
  anonymous: number;
}

/** The memory of each box's processes, by its pid namespace. A server's boxes have mounts from its data folder. */
function memoryOfBoxes(home: string): Map<string, Memory> {
  const boxes = new Map<string, Memory>();
  for (const pid of allPids()) {
    const namespace = pidNamespaceOf(pid);
    if (namespace === pidNamespaceOf(process.pid) || !readProc(`${pid}/mountinfo`).includes(home)) continue;
    const maps = readProc(`${pid}/smaps_rollup`);
    const { pss, anonymous } = boxes.get(namespace) ?? { pss: 0, anonymous: 0 };
    boxes.set(namespace, { pss: pss + bytesIn(maps, 'Pss'), anonymous: anonymous + bytesIn(maps, 'Pss_Anon') });
  }
  if (boxes.size !== BOXES) throw new Error(`Found the processes of ${boxes.size} boxes, and not of ${BOXES}.`);
  return boxes;
}

function row(work: string, boxes: Memory[]): Row {
  const mean = (field: keyof Memory) => inMb(sum(boxes.map((box) => box[field])) / boxes.length);
  return { work, ours: mean('pss'), theirs: `${mean('anonymous')} of it is not from files` };
}

export async function* benchMemory(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'), NO_POOL);
  const used = await server.client.boxes.create();
  const namespace = (await used.exec(['readlink', '/proc/self/ns/pid'])).stdout.trim();
  for (let made = 1; made < BOXES; made++) await timeEcho(await server.client.boxes.create());
  await sleep(IDLE_MS);
  yield row('An idle box (PSS), after one command', [...memoryOfBoxes(server.home).values()]);

  for (let done = 1; done < COMMANDS; done++) await timeEcho(used);
  await sleep(IDLE_MS);
  const after = memoryOfBoxes(server.home).get(namespace);
  if (!after) throw new Error('The box that ran the commands has no processes.');
  yield row('An idle box (PSS), after 1,000 commands', [after]);
}
