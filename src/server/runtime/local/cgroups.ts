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

export function findCgroups(host: HostView = thisHost()): Cgroups {
  const own = new Map<string, string>();
  for (const line of (host.read('/proc/self/cgroup') ?? '').split('\n')) {
    const [, names, path = '/'] = /^\d+:([^:]*):(.*)$/.exec(line) ?? [];
    for (const name of names?.split(',') ?? []) own.set(name, path);
  }
  return host.exists(`${ROOT}/cgroup.controllers`) ? findV2(host, own.get('') ?? '/') : findV1(host, own);
}

/** A relative path keeps boxes under the server's own cgroup, and so within its limits. */
const relative = (name: string): string => `sandpen-${name}`;

function findV1(host: HostView, own: Map<string, string>): Cgroups {
  const folder = (controller: string) => join(ROOT, controller, own.get(controller) ?? '/');
  const controllers = ['memory', 'cpu', 'pids', 'freezer'].filter(
    (name) => own.has(name) && host.canWrite(folder(name)),
  );
  const parent = folder('memory');
  if (controllers.length === 0) return { ...NO_CGROUPS, parent };
  const limitsSwap = host.exists(join(folder('memory'), 'memory.memsw.limit_in_bytes'));
  return { manager: 'v1', controllers, limitsSwap, parent, pathFor: relative };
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
  // A v2 cgroup that holds processes cannot have children, so runc makes a relative path a sibling.
  const parent = join(ROOT, dirname(own));
  return host.canWrite(parent) ? offer('v2', parent, relative) : { ...NO_CGROUPS, parent: join(ROOT, own) };
}
