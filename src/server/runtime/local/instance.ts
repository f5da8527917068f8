import { once } from 'node:events';
import {
  chmodSync,
  closeSync,
  existsSync,
  lstatSync,
  mkdirSync,
  openSync,
  readSync,
  renameSync,
  rmdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore, messageOf } from '../../../api/errors.js';
import { SOCKET_NAME } from '../../../protocol/paths.js';
import type { Boot, Limits } from '../driver.js';
import { findFreezer, freeze, removeCgroups, thaw } from './box-cgroup.js';
import type { Cgroups } from './cgroups.js';
import { hasLimitedDisk, makeLimitedDisk, mountLimitedDisk } from './disk.js';
import type { Enter, Step } from './enter.js';
import { explainStartFailure } from './failures.js';
import { GVISOR_FLAGS, GVISOR_SECCOMP, isGvisor } from './gvisor.js';
import type { IdMap } from './id-map.js';
import { kernelHook } from './kernel-hook.js';
import { planMounts } from './mounts.js';
import {
  formatRecord,
  type HostProcess,
  identify,
  isRunning,
  parseRecord,
  readOrEmpty,
  searchForGvisor,
  searchForInit,
} from './processes.js';
import { SECCOMP, withoutLargeAllocations, withoutSetuid } from './seccomp.js';
import { areExposed, planFolders } from './shared-folders.js';
import { buildSpec, resourcesOf } from './spec.js';

const START_TIMEOUT_MS = 60_000;
const KILL_TIMEOUT_MS = 30_000;

/** The instances that this process is starting. They have no record of PID 1 yet, and a search for it is slow. */
const starting = new Set<string>();

/** What all instances on this host share. */
export interface Host {
  installation: string;
  instancesDir: string;
  /** Through this descriptor a socket's path fits in 107 bytes, however deep the data folder is. */
  instancesFd: number;
  egressDir: string;
  toolsDir: string;
  runtime: string;
  ids: IdMap;
  enter: Enter;
  cgroups: Cgroups;
  layersDir: string;
  stage: string;
  /** The host's /usr can be an idmapped layer, so the box's root owns it. */
  ownsUsr: boolean;
  /** The folder of the `host` image. */
  image: string;
}

/**
 * One instance's folder. `disk/` holds the upper layers and lasts. `boot/` holds all that belongs to one start.
 * The workload can write to `disk/` and `boot/spool/`, so the server opens nothing there.
 * A power cut or a full disk can leave any file of `boot/` damaged, so stopping an instance depends on none of them.
 */
export class Instance {
  readonly #host: Host;
  readonly #id: string;
  readonly #folder: string;
  readonly #boot: string;
  /** An empty file that is there from a start until the next stop, even if all of `boot/` is lost. */
  readonly #startMark: string;

  constructor(host: Host, id: string) {
    this.#host = host;
    this.#id = id;
    this.#folder = join(host.instancesDir, id);
    this.#boot = join(this.#folder, 'boot');
    this.#startMark = join(this.#folder, 'started');
  }

  async start(boot: Boot, bundleFolder: string): Promise<void> {
    const steps = this.#prepareBoot(boot, bundleFolder);
    const log = openSync(this.#path('log'), 'a+', 0o644);
    starting.add(this.#id);
    try {
      // A keyring for each box would use up the quota of the uid that they share.
      const keyring = isGvisor(this.#host.runtime) ? [] : ['--no-new-keyring'];
      const run = this.#runtime('run', '--detach', ...keyring, '--pid-file', 'pid');
      await this.#host.enter([['lock', '..'], ...steps, run], { cwd: this.#boot, output: log });
      const init = identify(Number(readOrEmpty(this.#path('pid'))));
      if (!init) throw new Error('The guest exited as it started.');
      writeFileSync(this.#path('init'), formatRecord(init));
      await this.#takeSocket(init);
    } catch (error) {
      const head = Buffer.alloc(2000);
      const length = readSync(log, head, 0, head.length, 0);
      throw explainStartFailure(head.toString('utf8', 0, length).trim() || messageOf(error));
    } finally {
      starting.delete(this.#id);
      closeSync(log);
    }
  }

  async dial(): Promise<Socket> {
    const socket = connect(`/proc/self/fd/${this.#host.instancesFd}/${this.#id}/boot/${SOCKET_NAME}`);
    await once(socket, 'connect');
    return socket;
  }

  /** The host's pid for the box's PID 1, while it lives. */
  livePid(): number | undefined {
    return existsSync(this.#boot) && !starting.has(this.#id) ? this.#findInit()?.pid : undefined;
  }

  /** A guest whose socket is lost can never be reached again, so it counts as dead. The next stop ends it. */
  isAlive(): boolean {
    const socket = this.#path(SOCKET_NAME);
    return existsSync(socket) && lstatSync(socket).isSocket() && this.livePid() !== undefined;
  }

  async setLimits(limits: Limits): Promise<void> {
    writeFileSync(this.#path('resources.json'), JSON.stringify(resourcesOf(limits, this.#host.cgroups)));
    await this.#host.enter([this.#runtime('update', '--resources', this.#path('resources.json'))]);
  }

  async setFrozen(frozen: boolean): Promise<void> {
    const pid = this.livePid();
    const freezer = pid && findFreezer(pid, this.#name);
    if (!freezer) throw new Error(`${this.#id} is not running in a cgroup that can be frozen.`);
    if (frozen) await freeze(freezer);
    else thaw(freezer);
  }

  async kill(): Promise<void> {
    const pid = this.livePid();
    if (pid) this.#kill(pid);
  }

  stop(): Promise<void> {
    return this.#clear(this.#boot);
  }

  destroy(): Promise<void> {
    return this.#clear(this.#folder);
  }

  #recordedInit(): ReturnType<typeof parseRecord> {
    return parseRecord(readOrEmpty(this.#path('init')));
  }

  #findInit(): HostProcess | undefined {
    const recorded = this.#recordedInit();
    if (recorded && isRunning(recorded)) return recorded;
    if (recorded?.whole) return undefined;
    return isGvisor(this.#host.runtime) ? searchForGvisor(this.#name) : searchForInit(this.#id);
  }

  /** The kernel ends a pid namespace with its PID 1. Under an ordinary user, the runtime is not allowed to signal it. */
  #kill(pid: number): void {
    const freezer = findFreezer(pid, this.#name);
    try {
      process.kill(pid, 'SIGKILL');
      // Under cgroup v1, a frozen process does not die until it is thawed.
      if (freezer) thaw(freezer);
    } catch (error) {
      ignore('ESRCH', 'ENOENT', 'ENODEV')(error);
    }
  }

  async #clear(folder: string): Promise<void> {
    const lock: Step = ['lock', this.#folder];
    const remove: Step = ['run', 'rm', '-rf', '--one-file-system', this.#startMark, folder];
    if (!existsSync(this.#boot) && !existsSync(this.#startMark))
      return existsSync(folder) ? this.#host.enter([lock, remove]) : undefined;

    if (!this.#recordedInit()) await this.#fenceLauncher();
    const init = this.#findInit();
    if (init) await this.#end(init);
    // No --force for runc: after a reboot, the pid in its state may be another process's. runsc needs it for its helpers.
    const force = isGvisor(this.#host.runtime) ? ['--force'] : [];
    try {
      await this.#host.enter([lock, this.#runtime('delete', ...force), remove]);
    } catch {
      // The runtime's state is damaged or missing. The cgroups go first, since nothing names them once the folder is gone.
      await removeCgroups(this.#name);
      if (existsSync(this.#folder)) await this.#host.enter([lock, remove]);
    }
  }

  /** Fences a dead server's launcher: if it has the lock we wait for it, and if not it will find no config to start. */
  async #fenceLauncher(): Promise<void> {
    rmSync(this.#path('config.json'), { force: true, recursive: true });
    await this.#host.enter([['lock', this.#folder]]);
  }

  async #end(init: HostProcess): Promise<void> {
    this.#kill(init.pid);
    for (const deadline = Date.now() + KILL_TIMEOUT_MS; isRunning(init); await sleep(5)) {
      if (Date.now() > deadline) throw new Error(`The processes of ${this.#id} do not end.`);
    }
  }

  /** Writes `boot/`, and returns the steps that make the instance's mounts. */
  #prepareBoot({ secret: bootSecret, limits, shape }: Boot, bundleFolder: string): Step[] {
    const { imageLayers, snapshots, disk, folders = [] } = shape;
    const { ids, cgroups, image, layersDir, stage } = this.#host;
    mkdirSync(join(this.#folder, 'disk'), { recursive: true });
    writeFileSync(this.#startMark, '');
    mkdirSync(this.#path('scratch'), { recursive: true });
    // The guest and the server are different users, and both write here. The folders above are closed to others.
    chmodSync(this.#path('scratch'), 0o777);
    symlinkSync(image, this.#path('image'));
    symlinkSync(bundleFolder, this.#path('bundle'));

    // The options of a mount must fit in a page, so layers go by short links. An overlay takes each layer only once.
    const links = new Map([...new Set([...(imageLayers ?? []), ...snapshots])].map((id, index) => [id, `${index}`]));
    for (const [id, link] of links) symlinkSync(join(layersDir, id), this.#path(link));
    const topmostFirst = (layers: string[]) => [...new Set(layers.toReversed())].map((id) => links.get(id) ?? id);
    const lost = [...links].find(([, link]) => !existsSync(this.#path(link)));
    if (lost) throw explainStartFailure(`its layer ${lost[0]} is missing from the data folder`);

    const plan = planMounts({
      ...this.#host,
      image: imageLayers && topmostFirst(imageLayers),
      snapshots: (name) =>
        topmostFirst(snapshots)
          .map((link) => `${link}/${name}`)
          .filter((path) => existsSync(this.#path(path))),
      mountDisk: disk ? mountLimitedDisk(this.#folder) : undefined,
    });
    const shared = planFolders(folders, stage, ids);
    const usual = isGvisor(this.#host.runtime) ? GVISOR_SECCOMP : SECCOMP;
    const writesToHostDisk = !disk || folders.some(({ readOnly }) => !readOnly);
    const bounded = writesToHostDisk ? withoutLargeAllocations(usual) : usual;
    const seccomp = areExposed(folders) ? withoutSetuid(bounded) : bounded;
    const mounts = [...plan.mounts, ...shared.mounts];
    // gVisor has a kernel of its own.
    const hooks = isGvisor(this.#host.runtime) ? [] : [kernelHook(plan.root, plan.hookFolder)];
    const spec = buildSpec({
      ...plan,
      mounts,
      seccomp,
      hooks,
      ids,
      cgroups,
      cgroupName: this.#name,
      limits,
      bootSecret,
    });
    writeFileSync(this.#path('config.json'), JSON.stringify(spec));
    return [
      ...(disk && !hasLimitedDisk(this.#folder) ? makeLimitedDisk(this.#folder, disk) : []),
      ...plan.steps,
      ...shared.steps,
    ];
  }

  /** Moves the guest's socket out of the box's reach, so that no workload can swap it for a link to a host's socket. */
  async #takeSocket(init: HostProcess): Promise<void> {
    const offered = this.#path(`scratch/${SOCKET_NAME}`);
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (!lstatSync(offered, { throwIfNoEntry: false })) {
      if (!isRunning(init)) throw new Error('The guest exited as it started.');
      if (Date.now() > deadline) throw new Error('The guest did not start in time.');
      await sleep(1);
    }
    // Checked after the move, so that the box cannot race the check.
    renameSync(offered, this.#path('offered'));
    if (!lstatSync(this.#path('offered')).isSocket()) throw new Error('The guest offered something that is no socket.');
    renameSync(this.#path('offered'), this.#path(SOCKET_NAME));
    // Nothing can be made in a folder that has been removed, so the box's root cannot evade its disk limit there.
    rmdirSync(this.#path('scratch'));
  }

  get #name(): string {
    return `${this.#host.installation}-${this.#id}`;
  }

  #path(name: string): string {
    return join(this.#boot, name);
  }

  #runtime(...args: string[]): Step {
    const { runtime, cgroups } = this.#host;
    const manager = { systemd: ['--systemd-cgroup'], none: ['--rootless=true'], v1: [], v2: [] }[cgroups.manager];
    return [
      'run',
      runtime,
      '--root',
      this.#path('state'),
      ...manager,
      ...(isGvisor(runtime) ? GVISOR_FLAGS : []),
      ...args,
      this.#name,
    ];
  }
}
