import { chownSync, mkdirSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { processesWith, uniqueSeconds } from './support/processes.js';
import { lines, textOf, useServer } from './support/server.js';

const server = useServer();

/** Kills every box of this server by its PID 1, as a reboot would. */
function killBoxes() {
  for (const folder of server.instances) {
    try {
      process.kill(Number(readFileSync(join(folder, 'boot/pid'), 'utf8')), 'SIGKILL');
    } catch {
      // It was not running.
    }
  }
}

test.each(['box', 'run'])(
  'across a SIGKILL of the server, the client of %s gets every line once, and the code',
  async (way) => {
    const script = 'for i in $(seq 60); do echo $i; sleep 0.05; done; exit 23';
    const verb = way === 'run' ? ['run'] : ['box', 'exec', (await server.box()).id];
    const client = server.spawn([...verb, '--', 'bash', '-c', script]);
    await client.printed('\n10\n');
    await server.kill();
    await server.start();
    expect(await client.done).toMatchObject({ stdout: lines(60), stderr: '', code: 23 });
  },
);

test('commands end, time out and are waited for while no server runs', { tags: 'slow' }, async () => {
  const [box, seconds] = [await server.box(), uniqueSeconds()];
  const ending = await box.spawn('sleep 0.5; echo alone; exit 7');
  const timing = await box.spawn(['sleep', seconds], { timeout: 1 });
  const buffered = box.exec('echo >>runs; sleep 1; wc -l <runs');
  await expect.poll(async () => (await box.commands()).items).toHaveLength(3);
  await server.kill();
  await expect.poll(() => processesWith(seconds)).toEqual([]);
  await server.start();
  expect([await textOf(ending), (await ending.wait()).exit_code]).toEqual(['alone\n', 7]);
  expect([(await timing.wait()).timed_out, (await buffered).stdout]).toEqual([true, '1\n']);
});

test('a new server adopts running and paused boxes and sessions, and clears strays', async () => {
  const [paused, session] = [await server.box(), await server.client.sessions.connect({ client_id: 'adopted' })];
  const { stdout: pid } = await paused.exec('sleep 600 >/dev/null & printf $!');
  await paused.pause();
  await server.kill();
  const stray = join(dirname(server.instances[0]), 'istray');
  const { uid, gid } = statSync(dirname(stray));
  mkdirSync(stray);
  chownSync(stray, uid, gid);
  await server.start();

  expect([(await paused.refresh()).state, (await session.refresh()).state]).toEqual(['paused', 'running']);
  expect((await paused.exec(['kill', '-0', pid])).exit_code).toBe(0);
  await expect.poll(() => server.instances).not.toContain(stray);
  await session.cancel();
});

test('after a reboot, boxes are stopped, their commands have failed, and their files are there', async () => {
  const session = await server.client.sessions.connect({ client_id: 'rebooted' });
  await session.files.write('file', 'kept');
  const seconds = uniqueSeconds();
  const command = await session.spawn(['sleep', seconds]);
  await server.kill();
  killBoxes();
  await expect.poll(() => processesWith(seconds)).toEqual([]);
  await server.start();

  await expect.poll(async () => (await session.refresh()).state).toBe('paused');
  expect((await command.get()).state).toBe('failed');
  expect(await (await session.resume()).files.readText('file')).toBe('kept');
  await session.cancel();
});

test('a pre-started box that has died is not handed out', async () => {
  await expect.poll(async () => (await server.client.server.status()).pool.ready).toBe(1);
  killBoxes();
  await sleep(200);
  expect((await (await server.box()).exec('echo alive')).stdout).toBe('alive\n');
});

test.each([
  ['missing', rmSync],
  ['empty', truncateSync],
])('an instance whose record of PID 1 a crash left %s is still ended', { tags: 'slow' }, async (_, spoil) => {
  await expect.poll(async () => (await server.client.server.status()).pool.ready).toBe(1);
  await expect.poll(() => server.instances).toHaveLength(1);
  const [[instance], processes] = [server.instances, server.guestProcesses];
  expect(processes).toHaveLength(2);
  await server.kill();
  spoil(join(instance, 'boot/init'));
  await server.start();
  await expect.poll(() => server.instances).not.toContain(instance);
  await expect.poll(() => server.guestProcesses.filter((pid) => processes.includes(pid))).toEqual([]);
});

test('creates that a SIGKILL cuts short each end as one box, with nothing left over', async () => {
  const creating = Promise.all(Array.from({ length: 6 }, () => server.box()));
  await expect.poll(async () => (await server.client.boxes.list()).items.length, { interval: 5 }).toBe(6);
  await server.kill();
  await server.start(['--pool-size', '0']);
  for (const box of await creating) expect((await box.exec('echo up')).stdout).toBe('up\n');
  expect((await server.client.boxes.list()).items).toHaveLength(6);
  await expect.poll(() => server.instances).toHaveLength(6);
  await expect.poll(() => server.guestProcesses).toHaveLength(12);
});

test("a session's stop goes on after the server that began it has died", { tags: 'slow' }, async () => {
  const session = await server.client.sessions.connect({ client_id: 'stopping' });
  const command = await session.spawn("trap 'echo no' TERM; echo ready; while :; do sleep 1 & wait; done");
  await expect.poll(() => textOf(command, { follow: false })).toBe('ready\n');
  const request = server.http('POST', `/v1/sessions/${session.id}/stop`, { body: { grace: 2 } }).catch(() => {});
  await expect.poll(() => textOf(command, { follow: false })).toContain('no');
  await Promise.all([server.kill(), request]);
  await server.start();
  expect((await session.waitFor('completed')).state).toBe('completed');
});
