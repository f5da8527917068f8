import { join } from 'node:path';
import { Sandbox } from 'e2b';
import { compare, expectOutput, timed } from './measure.js';
import { run } from './programs.js';
import { type Row, timesAsLong } from './rows.js';
import { CLI, startServer } from './server.js';

const ROUNDS = 100;
/** The package runs every command in a login shell, so Sandpen's own SDK is given one too. */
const LOGIN_ECHO = ['/bin/bash', '-l', '-c', 'echo hi'];

const OWN = "Sandpen's SDK";

export async function* benchE2b(folder: string): AsyncGenerator<Row> {
  await using server = await startServer(join(folder, 'home'));
  Object.assign(process.env, JSON.parse(await run([...CLI, 'e2b', 'env', '--json'], server.env)));
  const { boxes } = server.client;

  /** Each returns how to delete what it made. */
  const creating = (create: () => Promise<() => Promise<unknown>>) => async () => {
    await server.settle();
    const began = performance.now();
    const remove = await create();
    const ms = performance.now() - began;
    await remove();
    return ms;
  };
  const creates = await compare(
    Math.ceil(ROUNDS / 3),
    creating(() => Sandbox.create().then((sandbox) => () => sandbox.kill())),
    creating(() => boxes.create().then((box) => () => box.delete())),
  );
  yield timesAsLong('A create from the pool, through `e2b`', OWN, creates);

  const [sandbox, box] = [await Sandbox.create(), await boxes.create()];
  await server.settle();
  const echoing = (echo: () => Promise<{ stdout: string }>) => () =>
    timed(async () => expectOutput((await echo()).stdout, 'hi'));
  const commands = await compare(
    ROUNDS,
    echoing(() => sandbox.commands.run('echo hi')),
    echoing(() => box.exec(LOGIN_ECHO)),
  );
  yield timesAsLong('`echo hi` in a login shell, through `e2b`', OWN, commands);

  const copying = (write: () => Promise<unknown>, read: () => Promise<string>) => () =>
    timed(async () => expectOutput(await write().then(read), 'hi'));
  const files = await compare(
    ROUNDS,
    copying(
      () => sandbox.files.write('file', 'hi'),
      () => sandbox.files.read('file'),
    ),
    copying(
      () => box.files.write('file', 'hi'),
      () => box.files.readText('file'),
    ),
  );
  yield timesAsLong('Write and read a small file, through `e2b`', OWN, files);
}
