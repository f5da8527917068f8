import { existsSync, mkdirSync, readFileSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, inject, test } from 'vitest';
import { startOf } from '../src/api/home.js';
import type { Box } from '../src/sdk/index.js';
import { readOrEmpty } from '../src/server/runtime/local/processes.js';
import { launch, processesWith } from './support/processes.js';
import { CLI, freshInstallation, useServer } from './support/server.js';

const NO_POOL = ['--pool-size', '0'];
const server = useServer(NO_POOL);

type Place = typeof server;
const runtimesOf = (place: Place) => place.instances.map((each) => basename(readlinkSync(join(each, 'boot/runtime'))));
const parentOf = (pid: string) => Number(/^PPid:\t(\d+)/m.exec(readOrEmpty(`/proc/${pid}/status`))?.[1]);
const launchersOf = (place: Place) => processesWith('enter.pl').filter((pid) => parentOf(pid) === place.pid);

/** Other tests' cgroups come and go meanwhile, so find's own complaints do not count. */
async function cgroupsOf(instance: string) {
  return (await launch(['find', '/sys/fs/cgroup', '-type', 'd', '-name', `*${basename(instance)}*`]).done).stdout;
}

/** The answer to each call that is refused whatever its arguments, and to some that are refused for theirs. */
const REFUSALS = `import ctypes, errno, os, platform, socket
libc = ctypes.CDLL(None, use_errno=True)
def answer(call, *args): return errno.errorcode[ctypes.get_errno()] if call(*args) < 0 else 'allowed'
keyctl, bpf = {'x86_64': (250, 321), 'aarch64': (219, 280)}[platform.machine()]
print([answer(libc.syscall, number, 0, 0, 0) for number in (keyctl, bpf, 425, 428, 430, 435)])
print(answer(libc.unshare, 0x10000000), answer(libc.personality, 8), answer(libc.socket, socket.AF_NETLINK, 3, 9))
print(answer(libc.fallocate, os.open('/tmp', os.O_TMPFILE | os.O_RDWR), 0, ctypes.c_long(0), ctypes.c_long(1 << 32)))`;

const VIEW = `grep -E '^(Cap|Seccomp|NoNewPrivs|Uid|Gid|Groups|Umask)' /proc/1/status
  cat /proc/1/limits /proc/1/oom_score_adj /proc/1/uid_map /proc/sys/user/max_inotify_*
  cat /proc/sys/net/ipv4/ip_unprivileged_port_start; hostname; ls /proc/1/fd
  stat -c '%n %F %t:%T %a %u' /dev/* | grep -v /dev/core
  cat /proc/keys /proc/timer_list /proc/interrupts; ls -A /proc/acpi /sys/firmware
  for path in / /usr /proc/sys /proc/sys/kernel/random/boot_id /sys /run/sandpen/bundle /run/sandpen/tools /run/sandpen/private/*; do
    findmnt -no TARGET,VFS-OPTIONS $path | tail -1 | cut -d, -f1
  done
  cd /sys/fs/cgroup; find . -type f -writable
  cat memory/memory.limit_in_bytes memory/memory.memsw.limit_in_bytes cpu/cpu.cfs_* pids/pids.max memory.max cpu.max pids.max`;

async function viewFrom(box: Box) {
  const asRoot = async (command: string | string[]) => (await box.exec(command, { user: 'root' })).stdout;
  return [await asRoot(['python3', '-c', REFUSALS]), await asRoot(VIEW)];
}

test('a box that runc started outlives the change to crun, sees what a box of crun sees, and wakes on crun', {
  tags: 'slow',
}, async () => {
  const place = await freshInstallation().start([...NO_POOL, '--runtime', 'runc']);
  const box = await place.client.boxes.create();
  const [instance] = place.instances;
  const underRunc = await viewFrom(box);
  expect(underRunc[0]).toBe(`[${Array(6).fill("'ENOSYS'").join(', ')}]\nENOSYS ENOSYS EINVAL\nENOTSUP\n`);
  await place.kill('SIGTERM');
  // 0.1.0 kept no record of the runtime.
  rmSync(join(instance, 'boot/runtime'));
  await place.start(NO_POOL);

  const processes = place.guestProcesses;
  if ((await place.client.server.status()).enforced.memory) await box.pause();
  expect([await viewFrom(box), place.guestProcesses]).toEqual([underRunc, processes]);
  // The first start compiles the seccomp filter, and the second is given it.
  for (let start = 0; start < 2; start++) {
    await box.stop();
    expect([place.guestProcesses, await cgroupsOf(instance)]).toEqual([[], '']);
    expect([await viewFrom(box), runtimesOf(place)]).toEqual([underRunc, ['crun']]);
  }
});

test('where crun is too old, boxes run on runc', { tags: 'slow' }, async () => {
  const place = freshInstallation();
  const programs = join(place.folder, 'programs');
  mkdirSync(programs);
  writeFileSync(join(programs, 'crun'), '#!/bin/sh\necho crun version 0.17\n', { mode: 0o755 });
  place.env.PATH = `${programs}:${place.env.PATH}`;
  await place.start(NO_POOL);
  const box = await place.client.boxes.create();
  expect([(await box.exec('echo ran')).stdout, runtimesOf(place)]).toEqual(['ran\n', ['runc']]);
});

test("a start does not make the box's root the owner of the host's /dev/null", { tags: 'slow' }, async ({ skip }) => {
  skip(process.getuid() !== 0 || inject('ordinaryUser') === true, 'only root can give a file away');
  const place = freshInstallation();
  // The server gets a /dev/null of its own, so that a failure here spares the real one.
  const script = 'mount -t tmpfs none "$0"; mknod -m 666 "$0/null" c 1 3; mount --bind "$0/null" /dev/null; exec "$@"';
  mkdirSync(join(place.folder, 'dev'));
  place.serverCli = ['unshare', '--mount', 'sh', '-ec', script, join(place.folder, 'dev'), ...CLI];
  const box = await (await place.start(NO_POOL)).client.boxes.create();
  const owners = [(await box.exec('stat -c %u /dev/null')).stdout, statSync(`/proc/${place.pid}/root/dev/null`).uid];
  expect(owners).toEqual(['65534\n', 0]);
});

test("on cgroup v1, a box's cgroups are below the server's", async ({ skip }) => {
  const memoryOf = (pid: number | string) => /:memory:(.*)/.exec(readFileSync(`/proc/${pid}/cgroup`, 'utf8'))?.[1];
  skip(!memoryOf(server.pid) || !(await server.client.server.status()).enforced.memory, 'this user has no cgroup v1');
  await server.box();
  expect(server.guestProcesses.map((pid) => join(memoryOf(pid), '..'))).toContain(memoryOf(server.pid));
});

test('the limit on processes counts for each box alone', { tags: 'slow' }, async () => {
  const threads = `import threading, time
threading.stack_size(1 << 16)
for _ in range(600): threading.Thread(target=time.sleep, args=[600], daemon=True).start()
open('ready', 'w').close(); time.sleep(600)`;
  for (const box of [await server.box(), await server.box()]) {
    const script = 'python3 -c "$0" >log 2>&1 & until [ -e ready ] || [ -s log ]; do sleep 0.1; done; cat log';
    expect(await box.exec(['sh', '-c', script, threads])).toMatchObject({ exit_code: 0, stdout: '' });
  }
});

test('a launcher that is killed is replaced, and none outlives its server', { tags: 'slow' }, async () => {
  const place = await freshInstallation().start(NO_POOL);
  const killed = launchersOf(place);
  expect(killed).not.toEqual([]);
  for (const pid of killed) process.kill(Number(pid), 'SIGKILL');
  await expect.poll(() => killed.filter((pid) => existsSync(`/proc/${pid}`))).toEqual([]);
  expect((await (await place.client.boxes.create()).exec('echo ran')).stdout).toBe('ran\n');

  const launchers = launchersOf(place).map(Number);
  expect(launchers).not.toEqual([]);
  await place.kill();
  await expect.poll(() => launchers.filter(startOf)).toEqual([]);
});
