import type { TLSSocket } from 'node:tls';
import type { V1Pod } from '@kubernetes/client-node';
import { ignore, SandpenError } from '../../../api/errors.js';
import { BOOT_SECRET_VARIABLE } from '../../../protocol/paths.js';
import { LINK_VARIABLE, type PodLink } from '../../../protocol/pod.js';
import { type Core, msOf } from '../../platform/core.js';
import { pause } from '../../platform/util/async.js';
import type { Cluster } from './cluster.js';
import { dialPinned, newIdentity } from './link.js';
import { CERTIFICATE } from './manifests.js';
import { deathOf, delayOf, isScheduled, obstacleOf } from './status.js';

const MS = { dial: 10_000, firstDial: 1000, betweenDials: 40, betweenReads: 200, ending: 60_000 };
const REMEMBERED_DEATHS = 1000;
/** A box holds processes that nothing would start again, so autoscalers are asked to leave its node be. */
const DO_NOT_MOVE = {
  'cluster-autoscaler.kubernetes.io/safe-to-evict': 'false',
  'karpenter.sh/do-not-disrupt': 'true',
};

/** A pod that this server has just made. */
export interface Launched {
  /** Waits until its sidecar, or after that its guest, takes a connection. */
  reach(): Promise<TLSSocket>;
  /** Deletes the pod's Secret. Call it once the last container has started, and so has read the keys. */
  forgetKeys(): Promise<void>;
}

export interface Pods {
  launch(manifest: V1Pod, bootSecret: string): Promise<Launched>;
  dial(name: string): Promise<TLSSocket>;
  /** The pod, while its processes live. */
  find(name: string): Promise<V1Pod | undefined>;
  causeOfDeath(name: string): Promise<string>;
  /** Asks for the deletion, and does not wait for it. */
  delete(name: string): Promise<void>;
  /** Returns once its node has confirmed that nothing of it runs. */
  end(name: string): Promise<void>;
}

export function createPods(
  { settings, clock, signal }: Pick<Core, 'settings' | 'clock' | 'signal'>,
  cluster: Cluster,
  proxy: PodLink['proxy'],
): Pods {
  const sockets = new Map<string | undefined, Set<TLSSocket>>();
  const deaths = new Map<string | undefined, string>();

  cluster.onChange((pod, gone) => {
    const { name, uid } = pod.metadata ?? {};
    const death = deathOf(pod);
    if (!death && !gone) {
      deaths.delete(name);
      return;
    }
    // Keep the first cause. Later updates only show the dead pod being cleaned up.
    if (!deaths.has(name)) deaths.set(name, death ?? 'Its pod was deleted.');
    if (deaths.size > REMEMBERED_DEATHS) deaths.delete(deaths.keys().next().value);
    for (const socket of sockets.get(uid) ?? []) socket.destroy();
  });

  async function connect({ metadata: { uid, annotations } = {}, status }: V1Pod, ms: number): Promise<TLSSocket> {
    const host = status?.podIP;
    const cert = annotations?.[CERTIFICATE];
    if (!host || !cert) throw new Error('The pod has no address.');
    const socket = await dialPinned({ host, cert }, ms);
    const open = sockets.get(uid) ?? new Set();
    sockets.set(uid, open.add(socket));
    return socket.once('close', () => open.delete(socket) && open.size === 0 && sockets.delete(uid));
  }

  async function find(name: string): Promise<V1Pod | undefined> {
    const seen = cluster.seen(name);
    // The watch's cache may lag behind a pod that another replica has just made, so confirm a death with the API server.
    const pod = seen?.status?.podIP && !deathOf(seen) ? seen : await cluster.read(name);
    return pod && !deathOf(pod) ? pod : undefined;
  }

  async function reach(created: V1Pod): Promise<TLSSocket> {
    const began = clock.now();
    const { name = '', uid } = created.metadata ?? {};
    let pod = created;
    for (;;) {
      const seen = cluster.seen(name);
      const current = seen?.metadata?.uid === uid ? seen : pod === created ? created : await cluster.read(name);
      if (!current || current.metadata?.uid !== uid)
        throw new SandpenError('box_failed', 'The box could not start. Its pod was deleted.', 'Try again.');
      pod = current;
      const obstacle = obstacleOf(pod);
      if (obstacle) throw obstacle;
      const socket = await connect(pod, MS.firstDial).catch(() => undefined);
      if (socket) return socket;
      const allowed = settings[isScheduled(pod) ? 'kubernetes-start-timeout' : 'kubernetes-schedule-timeout'];
      if (clock.now() - began > msOf(allowed)) throw delayOf(pod);
      await pause(MS.betweenDials, signal);
    }
  }

  const forgetKeys = (name: string) =>
    cluster.ask((api, where) => api.deleteNamespacedSecret({ ...where, name })).then(() => {}, ignore('not_found'));

  async function remove(name: string): Promise<void> {
    const pod = cluster.ask((api, where) => api.deleteNamespacedPod({ ...where, name }));
    await Promise.all([pod.catch(ignore('not_found')), forgetKeys(name)]);
  }

  return {
    find,
    delete: remove,

    async launch({ metadata = {}, spec }, bootSecret) {
      const { key, cert } = await newIdentity();
      const link: PodLink = { key, cert, proxy };
      const stringData = { [BOOT_SECRET_VARIABLE]: bootSecret, [LINK_VARIABLE]: JSON.stringify(link) };
      const secret = { metadata, stringData, immutable: true };
      await cluster.ask((api, where) => api.createNamespacedSecret({ ...where, body: secret }));
      const annotations = { [CERTIFICATE]: cert, ...DO_NOT_MOVE };
      const body = { metadata: { ...metadata, annotations }, spec };
      const created = await cluster.ask((api, where) => api.createNamespacedPod({ ...where, body }));
      return { reach: () => reach(created), forgetKeys: () => forgetKeys(metadata.name ?? '') };
    },

    async dial(name) {
      const pod = await find(name);
      if (!pod) throw new Error(`The pod ${name} has gone.`);
      return connect(pod, MS.dial).catch(async (error) => {
        const fresh = await cluster.read(name);
        if (!fresh || fresh.metadata?.uid === pod.metadata?.uid) throw error;
        return connect(fresh, MS.dial);
      });
    },

    async causeOfDeath(name) {
      const pod = await cluster.read(name);
      return deaths.get(name) ?? (pod && deathOf(pod)) ?? 'Its pod was deleted.';
    },

    async end(name) {
      await remove(name);
      const deadline = clock.now() + MS.ending;
      const first = await cluster.read(name);
      for (let pod = first; pod && pod.metadata?.uid === first?.metadata?.uid; pod = await cluster.read(name)) {
        if (clock.now() > deadline) {
          const node = pod.spec?.nodeName;
          const hint = `If that node is gone for good: kubectl delete node ${node}`;
          throw new SandpenError('timed_out', `The node ${node} has not confirmed that the box's pod has ended.`, hint);
        }
        await pause(MS.betweenReads, signal);
      }
    },
  };
}
