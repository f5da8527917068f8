import { closeSync, mkdirSync, openSync } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { ignore } from '../../../api/errors.js';
import { newId, newSecret } from '../../platform/util/ids.js';
import type { Driver } from '../driver.js';
import { createArchive } from './archive.js';
import { findCgroups, NO_CGROUPS } from './cgroups.js';
import { protectDisks } from './disk-protection.js';
import { serveEgress } from './egress-socket.js';
import { createEnter } from './enter.js';
import { explainFullDisk } from './failures.js';
import { isGvisor } from './gvisor.js';
import { ensureHostImage, HOST_IMAGE_VARIABLES, hostVersions } from './host-image.js';
import { recordedIdMap } from './id-map.js';
import { type Host, Instance } from './instance.js';
import { createLayerSizes, openLayers } from './layers.js';
import { avoidOomKiller, sharedMemory } from './memory.js';
import { chooseStage, idmapProbe } from './mounts.js';
import { createLivePins } from './pins.js';
import { findProgram } from './requirements.js';
import { createSnapshots } from './snapshots.js';
import { createTools, findOnPath, pruneTools } from './tools.js';

interface Options {
  dataDir: string;
  installation: string;
  /** The runtime's full path. */
  runtime: string;
  /** The hash of a bundle with which to start a trial instance. */
  bundle: string;
  bundleFolder(hash: string): string;
  /** The free space that no box may take. */
  reserve: number;
  log: Logger;
  signal: AbortSignal;
}

export async function createLocalDriver(options: Options): Promise<Driver> {
  const host = await withWorkingCgroups(await prepareHost(options), options);
  const instance = (id: string) => new Instance(host, id);
  const disks = protectDisks(host, options);
  const memory = () => sharedMemory(host.cgroups.parent);
  avoidOomKiller();
  const pins = createLivePins(host, (id) => instance(id).livePid());
  const cores = availableParallelism();
  const has = (controller: string) => host.cgroups.controllers.includes(controller);

  return {
    name: 'local',
    capabilities: {
      enforced: { memory: has('memory'), cpus: has('cpu'), processes: has('pids'), disk: canLimitDisks(host) },
      // runsc cannot delete a box that died while it was paused.
      canFreeze: has('freezer') && !isGvisor(host.runtime),
      lastingPaths: ['/'],
      canPinLinks: true,
      lendsPrograms: true,
    },
    runtime: {
      async start(id, boot) {
        await disks.prepare(id, boot).catch(explainFullDisk);
        await instance(id).start(boot, options.bundleFolder(boot.shape.bundle)).catch(explainFullDisk);
        pins.record(id, boot.shape.folders);
      },
      setLimits: (id, limits) => instance(id).setLimits(limits),
      // gVisor keeps a mount table of its own, to which the host cannot add.
      livePins: isGvisor(host.runtime) ? undefined : pins,
      dial: (id) => instance(id).dial(),
      serveEgress: (accept, signal) => serveEgress(host.egressDir, accept, signal),
      isAlive: async (id) => instance(id).isAlive(),
      causeOfDeath: async () => 'Its guest was killed, or the box or the host ran out of memory.',
      evictionOf: disks.evictionOf,
      setFrozen: (id, frozen) => instance(id).setFrozen(frozen),
      kill: (id) => instance(id).kill(),
      stop: (id) => instance(id).stop(),
      destroy: (id) =>
        instance(id)
          .destroy()
          .then(() => disks.forget(id)),
      list: () => readdir(host.instancesDir),
    },
    disks: {
      snapshots: createSnapshots(host, options.reserve),
      archive: createArchive(host),
      sizeOfLayer: createLayerSizes(host.layersDir, host.enter),
      layers: await openLayers(host.layersDir, host.ids, host.enter),
    },
    host: {
      // A start also waits on the kernel, so a few for each core keep them all busy. More only makes each one slower.
      sizing: { startsAtOnce: cores * 3, refillsAtOnce: 1, usualCpus: cores, maxCpus: cores },
      variables: HOST_IMAGE_VARIABLES,
      versions: hostVersions(),
      lendProgram: createTools(join(options.dataDir, 'tools'), host.enter),
      canLend: async (program) => (await findOnPath(program)) !== undefined,
      prune: () => prune(host),
      total: async () => ({ disk: disks.space.total(), memory: memory().total }),
      free: async () => ({ disk: disks.space.scarcest(), memory: memory().free }),
    },
  };
}

async function prepareHost({ dataDir, installation, runtime }: Options): Promise<Host> {
  const ids = recordedIdMap(join(dataDir, 'id-map.json'));
  const enter = createEnter(ids);
  const instancesDir = join(dataDir, 'instances', installation);
  const imagesDir = join(dataDir, 'images');
  const layersDir = join(dataDir, 'layers', installation);
  // Boxes leave setuid files in these, which no other user may reach.
  for (const folder of [instancesDir, imagesDir, layersDir]) mkdirSync(folder, { recursive: true, mode: 0o700 });

  const egressDir = join(dataDir, 'egress', installation);
  mkdirSync(dirname(egressDir), { recursive: true, mode: 0o700 });
  mkdirSync(egressDir, { recursive: true });

  const toolsDir = join(dataDir, 'tools');
  mkdirSync(toolsDir, { recursive: true });

  const stage = chooseStage([dataDir, runtime]);
  const ownsUsr = !ids.operator && (await succeeds(enter(idmapProbe(stage, ids))));
  return {
    installation,
    instancesDir,
    instancesFd: openSync(instancesDir, 'r'),
    egressDir,
    runtime,
    ids,
    enter,
    cgroups: findCgroups(),
    layersDir,
    stage,
    ownsUsr,
    toolsDir,
    image: await ensureHostImage({ imagesDir, ids, enter, ownsUsr }),
  };
}

/** On cgroup v2, only a trial shows whether systemd, or a container around us, lets the runtime make a cgroup. */
async function withWorkingCgroups(host: Host, { bundle, bundleFolder, log }: Options): Promise<Host> {
  if (host.cgroups.manager === 'v1' || host.cgroups.manager === 'none') return host;
  async function trial(candidate: Host): Promise<void> {
    const instance = new Instance(candidate, newId('instance'));
    const shape = { image: 'host', imageLayers: null, snapshots: [], bundle, disk: null };
    const boot = { secret: newSecret(), limits: { memory: null, cpus: null }, shape };
    await instance.start(boot, bundleFolder(bundle)).finally(() => instance.destroy());
  }
  try {
    await trial(host);
    return host;
  } catch (err) {
    const without = { ...host, cgroups: NO_CGROUPS };
    if (!(await succeeds(trial(without)))) return host;
    log.warn({ err }, 'boxes start only without a cgroup, so their limits are not enforced');
    return without;
  }
}

function canLimitDisks({ ids }: Host): boolean {
  try {
    closeSync(openSync('/dev/loop-control', 'r+'));
    return !ids.operator && findProgram('mkfs.ext4') !== undefined;
  } catch {
    return false;
  }
}

async function prune(host: Host): Promise<void> {
  const used = new Set([host.image]);
  let oldestStart = Infinity;
  const installations = dirname(host.instancesDir);
  for (const installation of await readdir(installations)) {
    for (const id of await readdir(join(installations, installation))) {
      const link = join(installations, installation, id, 'boot/image');
      used.add((await readlink(link).catch(ignore('ENOENT', 'EINVAL'))) ?? '');
      oldestStart = Math.min(oldestStart, (await lstat(link).catch(ignore('ENOENT')))?.mtimeMs ?? Infinity);
    }
  }
  const parent = dirname(host.image);
  const unused = (await readdir(parent)).map((name) => join(parent, name)).filter((path) => !used.has(path));
  if (unused.length > 0) await host.enter([['run', 'rm', '-rf', ...unused]]);
  await pruneTools(host.toolsDir, oldestStart);
}

function succeeds(work: Promise<unknown>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}
