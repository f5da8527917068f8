import { expect, test } from 'vitest';
import { findCgroups } from './cgroups.js';
import { boxMappings } from './id-map.js';
import { inotifyFault, namespacesFault } from './requirements.js';
import { resourcesOf } from './spec.js';

function hostWith(uid: number, files: Record<string, string>, writable = false) {
  return {
    uid,
    runtimeDir: `/run/user/${uid}`,
    read: (path) => files[path],
    exists: (path) => path in files,
    canWrite: () => writable,
  };
}

const V2 = { '/proc/self/cgroup': '0::/a/b\n', '/sys/fs/cgroup/cgroup.controllers': 'cpu memory pids\n' };
const SYSTEMD = { ...V2, '/run/systemd/system': '' };

test('under systemd, root gets every controller, and a logged-in user those that are delegated', () => {
  expect(findCgroups(hostWith(0, SYSTEMD))).toMatchObject({
    manager: 'systemd',
    controllers: ['cpu', 'memory', 'pids', 'freezer'],
  });
  const delegated = '/sys/fs/cgroup/user.slice/user-7.slice/user@7.service/cgroup.controllers';
  const user = findCgroups(hostWith(7, { ...SYSTEMD, '/run/user/7/bus': '', [delegated]: 'memory pids\n' }));
  expect([user.controllers, user.pathFor('x')]).toEqual([['memory', 'pids', 'freezer'], 'user.slice:sandpen:x']);
});

test('on cgroup v2, swap is limited unless the kernel is seen not to count it', () => {
  const limitsSwap = (...names: string[]) => {
    const files = Object.fromEntries(names.map((name) => [`/sys/fs/cgroup/a/b/${name}`, 'max\n']));
    return findCgroups(hostWith(0, { ...SYSTEMD, ...files })).limitsSwap;
  };
  expect([limitsSwap(), limitsSwap('memory.max'), limitsSwap('memory.max', 'memory.swap.max')]).toEqual([
    true,
    false,
    true,
  ]);
});

test('systemd is told that a box gets no swap, in the one form that runc passes on', () => {
  const limits = { memory: 1024, cpus: null };
  const systemd = findCgroups(hostWith(0, SYSTEMD));
  expect(resourcesOf(limits, systemd)).toMatchObject({ unified: { 'memory.swap.max': '0' } });
  // runc refuses the field on cgroup v1, and where the kernel does not count swap.
  expect(resourcesOf(limits, { ...systemd, manager: 'v1' })).not.toHaveProperty('unified');
  expect(resourcesOf(limits, { ...systemd, limitsSwap: false })).not.toHaveProperty('unified');
  expect(resourcesOf({ memory: null, cpus: null }, systemd)).not.toHaveProperty('unified');
});

test('a user with no session bus and no writable cgroup gets none', () => {
  expect(findCgroups(hostWith(7, SYSTEMD)).manager).toBe('none');
});

test('on cgroup v1, the path is relative, so boxes stay below the server', () => {
  const cgroups = findCgroups(hostWith(0, { '/proc/self/cgroup': '4:memory:/a\n3:cpu,cpuacct:/\n' }, true));
  expect([cgroups.controllers, cgroups.pathFor('x')]).toEqual([['memory', 'cpu', 'cpuacct'], 'sandpen-x']);
});

test("under an ordinary user, a box's user is that user, and its root is not", () => {
  expect(boxMappings({ firstUid: 100_000, firstGid: 100_000, operator: { uid: 7, gid: 7 } })).toEqual([
    { containerID: 0, hostID: 1, size: 1000 },
    { containerID: 1000, hostID: 0, size: 1 },
    { containerID: 1001, hostID: 1002, size: 64_535 },
  ]);
});

test("Ubuntu's AppArmor restriction is recognised, with its fix", () => {
  const fault = namespacesFault((path) =>
    path === '/proc/sys/kernel/apparmor_restrict_unprivileged_userns' ? '1\n' : undefined,
  );
  expect(fault?.commands[0]).toEqual(['sysctl', '-w', 'kernel.apparmor_restrict_unprivileged_userns=0']);
  expect(namespacesFault(() => undefined)).toBeUndefined();
});

test('low inotify limits are an optional fault, whose fix needs consent and lowers nothing', () => {
  const faultWith = (instances: number, watches: number) =>
    inotifyFault((path) => `${path.endsWith('instances') ? instances : watches}\n`);
  const fault = faultWith(128, 4_000_000);
  expect(fault).toMatchObject({ optional: true, needsConsent: true, problem: expect.stringContaining('128') });
  expect(fault?.commands.filter(([program]) => program === 'sysctl')).toEqual([
    ['sysctl', '-w', 'fs.inotify.max_user_instances=8192'],
  ]);
  expect([faultWith(8192, 1_048_576), inotifyFault(() => undefined)]).toEqual([undefined, undefined]);
});
