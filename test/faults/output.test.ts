import { once } from 'node:events';
import { existsSync, linkSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Libsql from 'libsql';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import { SOCKET_NAME } from '../../src/protocol/paths.js';
import { launch, succeed } from '../support/processes.js';
import { CLI, freshInstallation, lines, textOf, useServer } from '../support/server.js';
import { instanceOf, killGuest } from './instances.js';

const canMount = process.getuid() === 0 && existsSync('/dev/loop-control');
const NO_MOUNT = 'mounting a disk takes root and loop devices';
const MOUNT = 'mkfs.ext4 -q -m0 "$1.ext4" 600M && mount -o loop "$1.ext4" "$1" && echo mounted && exec cat';
const FILL = `mkdir "$1" && cd "$1" && fallocate -l 3M last
for size in 64M 4M 256K 16K 4K; do while fallocate -l $size $(mktemp -p .); do :; done; done 2>&-; true`;

const server = useServer(['--pool-size', '0']);

test('a reader gets every byte on a disk that is full, or that fills half way', async ({ skip }) => {
  skip(!canMount, NO_MOUNT);
  let holder: ReturnType<typeof launch> | undefined;
  onTestFinished(() => void holder?.child.stdin.end());
  const small = freshInstallation();
  mkdirSync(small.home);
  holder = launch(['unshare', '--mount', '--propagation=private', 'sh', '-c', MOUNT, 'sh', small.home], {
    input: 'open',
  });
  await holder.printed('mounted');
  const inside = `/proc/${holder.child.pid}/root${small.home}`;
  for (const name of ['owner.key', 'server.json', 'instances']) symlinkSync(join(inside, name), join(small.home, name));
  const enter = ['nsenter', `--target=${holder.child.pid}`, '--mount'];
  small.serverCli = [...enter, ...CLI];
  await small.start(['--pool-size', '0', '--disk-reserve', '0']);
  const box = await small.client.boxes.create();
  const written = lines(3_000_000);

  await succeed([...enter, 'sh', '-c', FILL, 'sh', join(small.home, 'filler')]);
  const full = await small.cli(['box', 'exec', box.id, '--', 'seq', '3000000']);
  expect([full.code, full.stderr, full.stdout === written]).toEqual([0, '', true]);
  // With no reader to wait for, only the end is kept. This also shows that the disk really is full.
  expect(await box.exec(['seq', '1000000'])).toMatchObject({ exit_code: 0, truncated: true });

  rmSync(join(inside, 'filler/last'));
  let read = '';
  for await (const { text } of (await box.spawn(['seq', '3000000'])).text()) {
    if (read === '') await sleep(500);
    read += text;
  }
  expect(read === written).toBe(true);
  rmSync(join(inside, 'filler'), { recursive: true });
});

test("kept output takes none of a box's disk", async ({ skip }) => {
  skip(!canMount, NO_MOUNT);
  const run = await server.cli(['run', '--disk', '20M', '--', 'seq', '3000000']);
  expect([run.code, run.stdout === lines(3_000_000)]).toEqual([0, true]);

  const box = await server.box({ disk: '100M' });
  const used = async () => Number((await box.exec('df -B1 --output=used . | tail -1')).stdout);
  const before = await used();
  for (let count = 0; count < 3; count++) await (await box.spawn('head -c 28M /dev/zero', { detach: true })).wait();
  expect((await used()) - before).toBeLessThan(MiB);
  expect((await box.metrics()).items.at(-1).disk_used - before).toBeLessThan(MiB);
});

test("a box's spool files have one bound, and a running command's come before those of ended ones", async () => {
  const box = await server.box();
  const commands = [];
  for (let count = 0; count < 9; count++) {
    commands.push(await box.spawn('head -c 30M /dev/zero', { detach: true }));
    await commands[count].wait();
  }
  const starts = await Promise.all(
    commands.map(async (command) => (await command.output({ follow: false }).next()).value.type),
  );
  expect(starts).toEqual(['gap', ...Array(8).fill('stdout')]);
});

test('the output of ended commands does not pile up in the memory of a small box', async () => {
  const box = await server.box({ memory: '64M' });
  for (let count = 0; count < 250; count++) expect((await box.exec(['seq', '45000'])).exit_code).toBe(0);
});

test('exec exits 125 when bytes are gone, though the command succeeded', async () => {
  const box = await server.box();
  const client = server.spawn([
    'box',
    'exec',
    box.id,
    '--',
    'sh',
    '-c',
    'echo on; until [ -e go ]; do sleep 0.05; done; head -c 3500K /dev/zero',
  ]);
  await client.printed('on');
  client.child.kill('SIGSTOP');
  onTestFinished(() => void client.child.kill('SIGCONT'));
  // The restart breaks the stream, so the client has yet to ask for the rest when the guest dies.
  await server.kill();
  await server.start(['--pool-size', '0']);
  await box.files.write('go', '');
  await box.command((await box.commands()).items[0].id).wait();
  expect(killGuest(instanceOf(server, box.id))).toBe(true);
  client.child.kill('SIGCONT');
  expect(await client.done).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(/no longer kept.*exited with 0/s),
  });
});

describe('a transient error costs a command nothing', () => {
  /** For a moment, a socket on which nobody listens takes the place of the guest's. */
  async function withFailedDial<Result>(box: string, work: () => Promise<Result>): Promise<Result> {
    const socket = join(instanceOf(server, box), 'boot', SOCKET_NAME);
    linkSync(socket, `${socket}.away`);
    const dead = join(server.folder, 'dead.sock');
    const listener = createServer().listen(dead);
    await once(listener, 'listening');
    renameSync(dead, socket);
    listener.close();
    const back = sleep(900).then(() => renameSync(`${socket}.away`, socket));
    return (await Promise.all([work(), back]))[0];
  }

  test('a failed dial, for its start, stdin, output or kill', async () => {
    const box = await server.box();
    const command = await withFailedDial(box.id, () => box.spawn(['cat'], { stdin: true }));
    await withFailedDial(box.id, () => command.write('whole'));
    await expect.poll(() => textOf(command, { follow: false })).toBe('whole');
    expect(await withFailedDial(box.id, () => textOf(command, { follow: false }))).toBe('whole');
    expect(await withFailedDial(box.id, () => command.kill())).toMatchObject({ state: 'exited', reason: 'killed' });
  });

  test('a failed write of its end, or of its refusal', async () => {
    const box = await server.box();
    const db = new Libsql(join(server.home, 'store/sandpen.db'), { timeout: 5000 });
    onTestFinished(() => void db.close());
    const failures = () => server.log.split('a command will be watched again').length;
    async function withFailedWrite<Result>(work: () => Promise<Result>): Promise<Result> {
      const before = failures();
      db.exec("create trigger fail before update of ended_at on execs begin select raise(abort, 'injected'); end");
      const working = work();
      await expect.poll(failures).toBeGreaterThan(before);
      db.exec('drop trigger fail');
      return working;
    }
    expect(await withFailedWrite(() => box.exec('echo x >>once; cat once'))).toMatchObject({ stdout: 'x\n' });
    const refusal = await withFailedWrite(() => box.exec('true', { cwd: '/nowhere' }).catch((error) => error));
    expect(refusal.message).toContain('/nowhere is not a folder');
    expect((await box.commands({ state: 'running' })).items).toEqual([]);
  });
});
