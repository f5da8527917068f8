import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { GiB } from '../../src/api/limits.js';
import { CLI, freshInstallation } from '../support/server.js';

const own = /^\d+:memory:(.*)$/m.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
const parent = `/sys/fs/cgroup/memory${own}`;

test('in a cgroup, the server counts its limit, outlives boxes that use it up, and blames the host', async ({
  skip,
}) => {
  skip(process.getuid() !== 0 || !existsSync(parent), 'it makes a cgroup v1 below its own, which takes root');
  const cgroup = `${parent}/sandpen-test-${process.pid}`;
  mkdirSync(cgroup);
  onTestFinished(() => rmdirSync(cgroup));
  for (const limit of ['memory.limit_in_bytes', 'memory.memsw.limit_in_bytes'])
    if (existsSync(`${cgroup}/${limit}`)) writeFileSync(`${cgroup}/${limit}`, `${GiB}`);
  const server = freshInstallation();
  server.serverCli = ['sh', '-c', 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup, ...CLI];
  const { boxes } = (await server.start(['--pool-size', '0'])).client;
  const { pid } = server;

  const { memory } = (await server.http('GET', '/v1/summary')).body.host;
  expect(memory.total).toBe(GiB);
  expect(memory.free).toBeLessThan(GiB);
  await expect(boxes.create({ memory: '2G' })).rejects.toThrow('the server has 1G in all');

  const neighbours = [];
  for (let count = 0; count < 5; count++) neighbours.push(await boxes.create());
  const starved = await neighbours[0].exec(['python3', '-c', 'b"x" * (1200 << 20)']);
  expect(starved).toMatchObject({ reason: 'out_of_memory', message: expect.stringContaining('The host ran out') });

  const shrunk = neighbours[1];
  const ballast = await boxes.create();
  await shrunk.exec(['python3', '-c', 'b"x" * (720 << 20)']);
  await shrunk.update({ memory: '700M' });
  await ballast.exec('head -c 400M /dev/zero > /dev/shm/x');
  const afterResize = await shrunk.exec(['python3', '-c', 'b"x" * (650 << 20)']);
  expect(afterResize.message).toContain('The host ran out');
  await ballast.delete();

  const outcomes = [];
  for (const box of neighbours)
    outcomes.push(
      await box.exec('head -c 240M /dev/zero > /dev/shm/x').then(
        ({ exit_code }) => exit_code,
        () => 'lost',
      ),
    );
  const states = await Promise.all(
    neighbours.map((box) =>
      box.exec('true').then(
        () => 0,
        () => 'lost',
      ),
    ),
  );
  expect([...outcomes, ...states].some((outcome) => outcome !== 0)).toBe(true);
  expect((await server.client.server.status()).pid).toBe(pid);
});
