import { execFileSync } from 'node:child_process';
import { lstatSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { startOf } from '../src/api/home.js';
import type { Box } from '../src/sdk/index.js';
import { launch, processesWith, succeed, uniqueSeconds } from './support/processes.js';
import { useServer } from './support/server.js';

const server = useServer(['--pool-size', '0']);

const DAMAGES = ['empty', 'truncated', 'garbage', 'missing'] as const;
const STATES = ['running', 'paused', 'dead'] as const;
type Damage = (typeof DAMAGES)[number];
type State = (typeof STATES)[number];
const [GARBAGE] = fc.sample(fc.uint8Array({ minLength: 300, maxLength: 300 }), 1);

/** There is no pool, and a test has one box at a time. */
const bootFolder = () => join(server.instances[0], 'boot');
const stateFile = () => join(bootFolder(), 'state', readdirSync(join(bootFolder(), 'state'))[0], 'status');

/** Links and sockets too. */
function filesIn(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) =>
    entry.isDirectory() ? filesIn(join(folder, entry.name)) : [join(folder, entry.name)],
  );
}

function damage(path: string, how: Damage) {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  const before = stats?.isFile() ? readFileSync(path) : Buffer.alloc(0);
  if (how === 'missing' || !stats?.isFile()) rmSync(path, { force: true });
  if (!stats || how === 'missing') return;
  // Two bytes short, a record of numbers still looks like one.
  writeFileSync(path, { empty: '', truncated: before.subarray(0, -2), garbage: GARBAGE }[how]);
}

/** Other tests' cgroups come and go meanwhile, so find's own complaints do not count. */
async function cgroupsOf(instance: string) {
  return (await launch(['find', '/sys/fs/cgroup', '-type', 'd', '-name', `*${basename(instance)}*`]).done).stdout;
}

async function newBox(options = {}) {
  await expect.poll(() => server.instances).toEqual([]);
  const box = await server.box(options);
  await box.files.write('file', 'kept');
  return box;
}

/** Starts a process in the box, puts the box in `state`, and spoils it. Returns a check that nothing of that start is left. */
async function spoil(box: Box, state: State, harm: () => void) {
  const [instance] = server.instances;
  const seconds = uniqueSeconds();
  await box.exec(`sleep ${seconds} >/dev/null 2>&1 &`);
  const processes = [...server.guestProcesses, ...processesWith(seconds)].map(Number);
  const init = Number(readFileSync(join(bootFolder(), 'pid'), 'utf8'));
  if (state === 'paused') await box.pause();
  harm();
  if (state === 'dead') {
    process.kill(init, 'SIGKILL');
    await expect.poll(() => startOf(init)).toBeUndefined();
  }
  return async () => {
    expect(processes.filter(startOf)).toEqual([]);
    expect([server.guestProcesses, await cgroupsOf(instance)]).toEqual([[], '']);
  };
}

/** The first call may be the one that finds the box dead. */
async function expectToWake(box: Box) {
  // A connection that the server has kept outlasts the guest's socket, so only the regular check finds that loss.
  if (!lstatSync(join(bootFolder(), 'guest.sock'), { throwIfNoEntry: false })?.isSocket())
    await expect.poll(async () => (await box.refresh()).info.state).toMatch(/failed|stopped/);
  await box.exec('true').catch(() => {});
  await box.wake();
  expect((await box.exec('cat file')).stdout).toBe('kept');
}

test('whichever file of a start is damaged, the box wakes, and a stop leaves nothing', { tags: 'slow' }, async () => {
  const box = await newBox();
  const files = filesIn(bootFolder());
  expect(files.map((path) => basename(path))).toEqual(expect.arrayContaining(['init', 'status', 'guest.sock']));
  const cases = fc.sample(fc.tuple(fc.constantFrom(...DAMAGES), fc.constantFrom(...STATES)), files.length);
  for (const [index, [how, state]] of cases.entries()) {
    const expectNothingLeft = await spoil(box, state, () => damage(files[index], how));
    await expectToWake(box);
    await box.stop();
    await expectNothingLeft();
  }
});

test.for(DAMAGES)(
  "a live box whose runtime's records are %s keeps its processes, and can be paused",
  { tags: 'slow' },
  async (how) => {
    const box = await newBox();
    const expectNothingLeft = await spoil(box, 'paused', () => {
      for (const path of [stateFile(), join(bootFolder(), 'init'), join(bootFolder(), 'pid')]) damage(path, how);
    });
    const guests = server.guestProcesses;
    // The server that started the box has no need of the records.
    await server.kill();
    await server.start(['--pool-size', '0']);
    await box.wake();
    await box.pause();
    expect([(await box.exec('cat file')).stdout, server.guestProcesses]).toEqual(['kept', guests]);
    await box.stop();
    await expectNothingLeft();
  },
);

test.for(STATES)('a %s box whose files are all damaged wakes, and is deleted', { tags: 'slow' }, async (state) => {
  const box = await newBox();
  const damageAll = (how: Damage) => () => {
    for (const path of filesIn(bootFolder())) damage(path, how);
  };
  await spoil(box, state, damageAll('empty'));
  await expectToWake(box);
  expect(server.guestProcesses).toHaveLength(2);
  await spoil(box, state, () => rmSync(bootFolder(), { recursive: true }));
  await expectToWake(box);
  expect(server.guestProcesses).toHaveLength(2);

  const expectNothingLeft = await spoil(box, state, damageAll('garbage'));
  await box.delete();
  await expect.poll(() => server.instances).toEqual([]);
  await expectNothingLeft();
});

test("a process that has a box's pid after a reboot is left alone", { tags: 'slow' }, async () => {
  const box = await newBox();
  const { child } = launch(['sleep', uniqueSeconds()]);
  onTestFinished(() => void child.kill());
  const started = startOf(child.pid);
  // It even started as long after its boot as the box did, which is all that a runtime compares.
  const ticks = Number(started.split('/')[1]);
  await server.kill();
  const init = Number(readFileSync(join(bootFolder(), 'pid'), 'utf8'));
  process.kill(init, 'SIGKILL');
  await expect.poll(() => startOf(init)).toBeUndefined();
  const state = JSON.parse(readFileSync(stateFile(), 'utf8'));
  writeFileSync(stateFile(), JSON.stringify({ ...state, pid: child.pid, 'process-start-time': ticks }));
  writeFileSync(join(bootFolder(), 'pid'), `${child.pid}`);
  writeFileSync(join(bootFolder(), 'init'), `${child.pid} 00000000-0000-4000-8000-000000000000/${ticks}\n`);
  await server.start(['--pool-size', '0']);

  await expectToWake(box);
  await box.stop();
  expect([startOf(child.pid), await cgroupsOf(server.instances[0])]).toEqual([started, '']);
});

test('a box wakes on a limited disk whose journal was never replayed', async ({ skip }) => {
  skip(!(await server.client.server.status()).enforced.disk, 'only root can limit a disk');
  const box = await newBox({ disk: '64M' });
  await box.exec('sync file .');
  // A copy of a mounted filesystem is what a power cut leaves.
  const disk = join(server.instances[0], 'disk.ext4');
  await box.pause();
  await succeed(['cp', '--sparse=always', disk, `${disk}.cut`]);
  await box.stop();
  renameSync(`${disk}.cut`, disk);
  expect(execFileSync('/usr/sbin/dumpe2fs', ['-h', disk], { stdio: 'pipe' }).toString()).toContain('needs_recovery');
  await expectToWake(box);
});
