import { join } from 'node:path';
import { CHARTED } from './chart.js';
import { compare, compareInRuns } from './measure.js';
import { startPodman } from './podman.js';
import { timeToExit } from './programs.js';
import { type Row, timesAsFast, timesAsLong } from './rows.js';
import { CLI, startServer, timeEcho, warmUp } from './server.js';

export async function* benchCommand(folder: string): AsyncGenerator<Row> {
  await using podman = await startPodman(join(folder, 'podman'));
  await using server = await startServer(join(folder, 'home'));
  await warmUp(server);
  const box = await server.client.boxes.create();
  await podman.run('run', '--detach', '--name=live', ...podman.container, 'sleep', '600');
  await server.settle();
  const theirs = () => server.settle().then(() => podman.timeToOutput(['exec', 'live', 'echo', 'hi'], 'hi'));
  yield timesAsFast(CHARTED.command.work, 'Podman', await compareInRuns(10, [50, () => timeEcho(box)], [3, theirs]));
}

export async function* benchCli(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  await warmUp(server);
  const box = await server.client.boxes.create();
  await server.settle();
  const { env } = server;
  const samples = await compare(
    50,
    () => timeToExit([...CLI, 'box', 'exec', box.id, '--', 'true'], '', { env }),
    () => timeToExit([process.execPath, '-e', '0'], '', { env }),
  );
  yield timesAsLong('`sandpen box exec BOX -- true`, the whole process', '`node -e 0`', samples);
}
