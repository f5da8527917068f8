import { constants, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readIfPresent } from '../../../api/home.js';
import { canAccess } from './public-files.js';

const ROOT = '/sys/fs/cgroup';

/** How the runtime can limit boxes on this host. */
export interface Cgroups {
  manager: 'none' | 'v1' | 'v2' | 'systemd';
  controllers: string[];
  limitsSwap: boolean;
  /** The folder of the cgroup that holds every box, and whose memory limit they share. */
  parent?: string;
  /** On cgroup v1, the server's own cgroup for each controller that a box needs. Controllers may share one. */
  folders?: Record<string, string>;
  /** The OCI `cgroupsPath` for a name. */
  pathFor(name: string): string | undefined;
}

export const NO_CGROUPS: Cgroups = { manager: 'none', controllers: [], limitsSwap: false, pathFor: () => undefined };

export interface HostView {
  uid: number;
  runtimeDir: string | undefined;
  read(path: string): string | undefined;
  exists(path: string): boolean;
  canWrite(path: string): boolean;
}

const thisHost = (): HostView => ({
  uid: process.getuid?.() ?? 0,
  runtimeDir: process.env.XDG_RUNTIME_DIR,
  read: readIfPresent,
  exists: existsSync,
  canWrite: (path) => canAccess(path, constants.W_OK),
});

/** A line of /proc/self/cgroup. A hierarchy with several controllers is mounted, or linked to, under each one's name. */
interface Membership {
  hierarchy: string;
  path: string;
}

export function findCgroups(host: HostView = thisHost()): Cgroups {
  const own = new Map<string, Membership>();
  for (const line of (host.read('/proc/self/cgroup') ?? '').split('\n')) {
    const [, names, path = '/'] = /^\d+:([^:]*):(.*)$/.exec(line) ?? [];
    for (const name of names?.split(',') ?? []) own.set(name, { hierarchy: names?.split(',')[0] ?? name, path });
  }
  return host.exists(`${ROOT}/cgroup.controllers`) ? findV2(host, own.get('')?.path ?? '/') : findV1(host, own);
}

export const cgroupNameOf = (container: string): string => `sandpen-${container}`;

function findV1(host: HostView, own: Map<string, Membership>): Cgroups {
  function folder(controller: string): string {
    const { hierarchy = controller, path = '/' } = own.get(controller) ?? {};
    return join(ROOT, hierarchy, path);
  }
  const controllers = ['memory', 'cpu', 'cpuacct', 'pids', 'freezer'].filter(
    (name) => own.has(name) && host.canWrite(folder(name)),
  );
  const parent = folder('memory');
  if (controllers.length === 0) return { ...NO_CGROUPS, parent };
  const limitsSwap = host.exists(join(folder('memory'), 'memory.memsw.limit_in_bytes'));
  const folders = Object.fromEntries(controllers.map((name) => [name, folder(name)]));
  // A relative path keeps boxes under the server's own cgroup, and so within its limits.
  return { manager: 'v1', controllers, limitsSwap, parent, folders, pathFor: cgroupNameOf };
}

/** Before 1.2, runc fails on a limit that the kernel lacks. The root cgroup has no limit files, so this checks two others. */
function countsSwap(host: HostView, own: string): boolean {
  const has = (name: string) => (cgroup: string) => host.exists(join(ROOT, cgroup, name));
  return [own, 'init.scope'].filter(has('memory.max')).every(has('memory.swap.max'));
}

function findV2(host: HostView, own: string): Cgroups {
  const offer = (manager: Cgroups['manager'], folder: string, pathFor: Cgroups['pathFor']): Cgroups => {
    const controllers = host.read(join(folder, 'cgroup.controllers'))?.split(/\s+/).filter(Boolean) ?? [];
    return {
      manager,
      controllers: [...controllers, 'freezer'],
      limitsSwap: countsSwap(host, own),
      parent: folder,
      pathFor,
    };
  };
  if (host.exists('/run/systemd/system')) {
    if (host.uid === 0)
      return { ...offer('systemd', ROOT, (name) => `system.slice:sandpen:${name}`), parent: `${ROOT}/system.slice` };
    if (host.runtimeDir && host.exists(join(host.runtimeDir, 'bus'))) {
      const delegated = `${ROOT}/user.slice/user-${host.uid}.slice/user@${host.uid}.service`;
      return offer('systemd', delegated, (name) => `user.slice:sandpen:${name}`);
    }
  }
  // A v2 cgroup that holds processes cannot have children, so a box's is a sibling of the server's.
  const parent = join(ROOT, dirname(own));
  const pathFor = (name: string) => join(dirname(own), cgroupNameOf(name));
  return host.canWrite(parent) ? offer('v2', parent, pathFor) : { ...NO_CGROUPS, parent: join(ROOT, own) };
}
