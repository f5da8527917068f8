import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { compare, type Sample, timed } from './measure.js';
import { run } from './programs.js';
import { type Row, timesAsLong } from './rows.js';
import { startServer } from './server.js';

const ROUNDS = 30;

async function until(read: () => Promise<string>, expected: RegExp): Promise<void> {
  while (!expected.test(await read())) await sleep(1);
}

export async function* benchTerminals(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  const { url } = server;
  const { path: dir } = await server.client.workspaces.create({ name: 'bench' });
  async function api(route: string, fields: Record<string, string> = {}): Promise<string> {
    const reply = await fetch(`${url}/api/${route}?${new URLSearchParams(fields)}`);
    return reply.ok ? reply.text() : Promise.reject(new Error(await reply.text()));
  }

  // Each side starts a tmux server for each terminal, and a bash with no start-up files to speak of.
  const tmux = (name: string, ...args: string[]) =>
    run(['tmux', '-f', '/dev/null', '-S', join(folder, name), ...args], { PATH: process.env.PATH, HOME: folder });
  const create = (name: string) => api('create', { type: 'bash', dir, name });
  async function createBare(name: string): Promise<void> {
    await tmux(name, 'new-session', '-d', '-x', '120', '-y', '40', 'bash', '-i');
    await until(() => tmux(name, 'capture-pane', '-p'), /[$#]$/m);
  }
  await Promise.all([create('kept'), createBare('kept'), server.settle()]);

  let count = 0;
  yield timesAsLong(
    '`create` to a ready bash, in a live box',
    'tmux',
    await compare(
      ROUNDS,
      () => timed(() => create('brief')).finally(() => api('kill', { session: 'brief' }).then(server.settle)),
      () =>
        timed(() => createBare(`brief${++count}`)).finally(() =>
          tmux(`brief${count}`, 'kill-server').then(server.settle),
        ),
    ),
  );

  const echo = (send: (line: string) => Promise<unknown>, read: () => Promise<string>) => () =>
    timed(() => send(`echo $((${++count} + 0))th`).then(() => until(read, new RegExp(`${count}th`))));
  yield timesAsLong(
    '`send` to its output',
    'tmux',
    await compare(
      ROUNDS,
      echo(
        (text) => api('send', { session: 'kept', text }),
        () => api('session-monitor', { session: 'kept' }),
      ),
      echo(
        (line) => tmux('kept', 'send-keys', line, 'Enter'),
        () => tmux('kept', 'capture-pane', '-p'),
      ),
    ),
  );
  await tmux('kept', 'kill-server');

  let made = 1;
  async function listOf(terminals: number): Promise<Sample> {
    while (made < terminals) await create(`many${++made}`);
    await server.settle();
    const [sample] = await compare(300, () => timed(() => api('sessions')));
    return sample;
  }
  const few = await listOf(10);
  yield timesAsLong('`/api/sessions` with 100 terminals', 'With 10,', [await listOf(100), few]);
}
