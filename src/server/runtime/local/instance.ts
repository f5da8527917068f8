import { lstat, open, readFile, readlink, writeFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { basename, join } from 'node:path';
import { ignore, messageOf } from '../../../api/errors.js';
import { SOCKET_NAME } from '../../../protocol/paths.js';
import type { Boot, Limits } from '../driver.js';
import { findFreezer, freeze, isV1Freezer, removeCgroups, thaw } from './box-cgroup.js';
import type { Step } from './enter.js';
import { explainStartFailure } from './failures.js';
import { exists, readText, succeeds } from './files.js';
import { dialGuest } from './guest-socket.js';
import type { Host } from './host.js';
import { commandOf, makesCgroup, type OciRuntime } from './oci-runtime.js';
import { type HostProcess, isRunning, killIfPresent, parseRecord, searchForInit } from './processes.js';
import { cpusToShow, planMove, planResize } from './size.js';
import { resourcesOf } from './spec.js';
import { type Place, planStart } from './start-plan.js';
import { foldersOf, limitFiles } from './v1-cgroup.js';

const KILL_TIMEOUT_SECONDS = 30;
const LOG_HEAD_BYTES = 2000;

/**
 * One instance's folder. `disk/` holds the upper layers and lasts. `boot/` holds all that belongs to one start.
 * The workload can write to `disk/` and `boot/spool/`, so the server opens nothing there.
 * A power cut or a full disk can leave any file of `boot/` damaged, so stopping an instance depends on none of them.
 */
export class Instance {
  readonly #host: Host;
  readonly #id: string;
  readonly #place: Place;

  constructor(host: Host, id: string) {
    const folder = `${host.instancesDir}/${id}`;
    this.#host = host;
    this.#id = id;
    this.#place = {
      container: `${host.installation}-${id}`,
      folder,
      boot: `${folder}/boot`,
      startMark: `${folder}/started`,
    };
  }

  start(boot: Boot, bundleFolder: string): Promise<void> {
    const start = this.#start(boot, bundleFolder).finally(() => this.#host.starting.delete(this.#id));
    this.#host.starting.set(this.#id, succeeds(start));
    return start;
  }

  dial(): Promise<Socket> {
    return dialGuest(`/proc/self/fd/${this.#host.instancesFd}/${this.#id}/boot/${SOCKET_NAME}`);
  }

  /** The host's pid for the box's PID 1, while it lives. */
  async livePid(): Promise<number | undefined> {
    if (this.#host.starting.has(this.#id)) return undefined;
    return (this.#knownInit() ?? ((await exists(this.#place.boot)) ? await this.#findInit() : undefined))?.pid;
  }

  /** A guest whose socket is lost can never be reached again, so it counts as dead. The next stop ends it. */
  async isAlive(): Promise<boolean> {
    const socket = await lstat(this.#path(SOCKET_NAME)).catch(ignore('ENOENT', 'ENOTDIR'));
    return socket?.isSocket() === true && (await this.livePid()) !== undefined;
  }

  /** For an instance that is up, paused or not. */
  async setLimits(limits: Limits): Promise<void> {
    const cores = this.#assignCores(limits);
    const showing = this.#runInside((pid) => planResize(this.#place.boot, pid, limits, cores));
    await Promise.all([this.#limitCgroup(limits), showing]);
  }

  /** Call it when an instance leaves a pool or a pause. */
  async markBusy(): Promise<void> {
    await this.#moveTo(this.#host.cores.markBusy(this.#id));
  }

  async #moveTo(cores: number[] | undefined): Promise<void> {
    if (cores) await this.#runInside((pid) => planMove(this.#place.boot, pid, cores));
  }

  #assignCores(limits: Limits): number[] | undefined {
    return this.#host.cores.assign(this.#id, cpusToShow(limits));
  }

  async #runInside(plan: (pid: number) => Step[]): Promise<void> {
    // gVisor keeps a mount table of its own, and schedules its own threads.
    if (this.#host.runtime.kind === 'runsc') return;
    const pid = (this.#knownInit() ?? (await this.#findInit()))?.pid;
    if (!pid) throw new Error(`${this.#id} is not running.`);
    await this.#host.enterOutside(plan(pid));
  }

  async #limitCgroup(limits: Limits): Promise<void> {
    const { cgroups, runtime, enter } = this.#host;
    if (cgroups.manager === 'v1') {
      for (const [path, value] of limitFiles(cgroups, this.#place.container, limits))
        await writeFile(path, value, { flag: 'r+' });
      return;
    }
    // Only the runtime tells systemd, which would otherwise put the old limits back.
    const file = this.#path('resources.json');
    await enter([
      ['write', file, JSON.stringify(resourcesOf(limits, cgroups))],
      this.#ask(runtime, 'update', '--resources', file),
    ]);
  }

  async setFrozen(frozen: boolean): Promise<void> {
    const pid = await this.livePid();
    const freezer = pid && (await findFreezer(pid, this.#place.container));
    if (!freezer) throw new Error(`${this.#id} is not running in a cgroup that can be frozen.`);
    if (frozen) this.#host.cores.markIdle(this.#id);
    else await this.markBusy();
    await (frozen ? freeze(freezer) : thaw(freezer));
  }

  async kill(): Promise<void> {
    const pid = await this.livePid();
    if (pid) await this.#kill(pid);
  }

  /** Under cgroup v1, a frozen process that has been killed does not die until it is thawed. */
  async thawIfFrozen(pid: number): Promise<void> {
    const freezer = await findFreezer(pid, this.#place.container);
    if (freezer && isV1Freezer(freezer)) await thaw(freezer).catch(ignore('ENOENT', 'ENODEV'));
  }

  stop(): Promise<void> {
    return this.#clear(this.#place.boot);
  }

  destroy(): Promise<void> {
    return this.#clear(this.#place.folder);
  }

  async #start(boot: Boot, bundleFolder: string): Promise<void> {
    const { steps, seccomp } = await planStart(this.#host, this.#place, boot, bundleFolder);
    const record = await this.#host.enter.output(steps).catch(async (error) => {
      throw explainStartFailure([await this.#readLog(), messageOf(error)].filter(Boolean).join('\n'));
    });
    const init = parseRecord(record);
    if (init) this.#host.inits.set(this.#id, init);
    await this.#moveTo(this.#assignCores(boot.limits));
    if (boot.isForPool) this.#host.cores.markIdle(this.#id);
    await this.#keepFilter(seccomp);
  }

  /** The box can write to its log, so only the head is read. */
  async #readLog(): Promise<string> {
    const log = await open(this.#path('log')).catch(() => undefined);
    const head = await log?.read(Buffer.alloc(LOG_HEAD_BYTES)).finally(() => log.close());
    return head?.buffer.toString('utf8', 0, head.bytesRead).trim() ?? '';
  }

  /** crun leaves the filter that it has compiled among its records, which no box can reach. */
  async #keepFilter(profile: object): Promise<void> {
    const { runtime, compiledFilters } = this.#host;
    if (runtime.kind !== 'crun' || compiledFilters.has(profile)) return;
    const file = join(this.#path('state'), this.#place.container, 'seccomp.bpf');
    compiledFilters.set(profile, await readFile(file, 'base64').catch(() => ''));
  }

  #knownInit(): HostProcess | undefined {
    const known = this.#host.inits.get(this.#id);
    if (known && isRunning(known)) return known;
    this.#host.inits.delete(this.#id);
    return undefined;
  }

  async #recordedInit(): Promise<ReturnType<typeof parseRecord>> {
    return parseRecord(await readText(this.#path('init')));
  }

  async #findInit(): Promise<HostProcess | undefined> {
    const recorded = await this.#recordedInit();
    const isLive = recorded && isRunning(recorded);
    if (recorded?.whole && !isLive) return undefined;
    const init = isLive ? recorded : await searchForInit(this.#id, this.#place.container);
    if (init) this.#host.inits.set(this.#id, init);
    return init;
  }

  /** The kernel ends a pid namespace with its PID 1. Under an ordinary user, the runtime is not allowed to signal it. */
  async #kill(pid: number): Promise<void> {
    killIfPresent(pid);
    await this.thawIfFrozen(pid);
  }

  async #clear(target: string): Promise<void> {
    const { enter, starting, inits, cores } = this.#host;
    const { container, folder, boot, startMark } = this.#place;
    await starting.get(this.#id);
    cores.release(this.#id);
    const lock: Step = ['lock', folder];
    const remove: Step = ['run', 'rm', '-rf', '--one-file-system', startMark, target];
    const unlessGone = async (error: unknown) => {
      if (await exists(folder)) throw error;
    };
    let init = this.#knownInit();
    if (!init) {
      if (!(await exists(folder))) return;
      const hasStarted = async () => (await exists(boot)) || (await exists(startMark));
      // Another server's start may be under way. If it has the lock we wait for it, and if not it is fenced.
      if (!(await this.#recordedInit())) await enter([lock]).catch(unlessGone);
      if (!(await hasStarted())) return (await exists(target)) ? enter([lock, remove]).catch(unlessGone) : undefined;
      init = await this.#findInit();
    }

    const ending: Step[] = init ? [['await_exit', init.pid, init.started, KILL_TIMEOUT_SECONDS]] : [];
    if (init) await this.#kill(init.pid);
    inits.delete(this.#id);
    const release = await this.#planRelease();
    if (release && (await succeeds(enter([...ending, lock, release, remove])))) return;
    // The runtime's records are damaged or missing. The cgroups go first, since nothing names them once the folder is gone.
    if (init) await enter(ending);
    await removeCgroups(container);
    await enter([lock, remove]).catch(unlessGone);
  }

  /**
   * The step that frees what a dead box holds outside its folder, if that can be told. No runtime is asked to clean up
   * after another: the cgroups of a box that another has started are found by their name.
   */
  async #planRelease(): Promise<Step | undefined> {
    const { runtime, cgroups } = this.#host;
    const startedBy = await readlink(this.#path('runtime')).catch(() => '');
    // runsc needs --force for its helpers. The others never get it: after a reboot, their pid may be another process's.
    if (basename(startedBy).startsWith('runsc'))
      return this.#ask({ path: startedBy, kind: 'runsc' }, 'delete', '--force');
    if (startedBy !== runtime.path) return undefined;
    if (runtime.kind !== 'crun' || makesCgroup(runtime, cgroups)) return this.#ask(runtime, 'delete');
    return ['rmdir', ...new Set(foldersOf(cgroups, this.#place.container).values())];
  }

  #path(name: string): string {
    return `${this.#place.boot}/${name}`;
  }

  #ask(runtime: OciRuntime, ...args: string[]): Step {
    return ['run', ...commandOf(runtime, this.#host.cgroups, this.#path('state')), ...args, this.#place.container];
  }
}
