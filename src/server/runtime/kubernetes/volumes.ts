import { ignore, SandpenError } from '../../../api/errors.js';
import type { Clock } from '../../platform/core.js';
import type { Cluster } from './cluster.js';
import { type Blueprint, LABELS, volumeClaim } from './manifests.js';

/** The name prefix of a trial pod's instance. It has no row in the database. */
export const TRIAL = 'trial-';
const LONGEST_TRIAL_MS = 3_600_000;

/** An instance's volume claim is made before its pod and deleted after it, so the claims list every instance. */
export interface Volumes {
  ensure(instance: string, disk: number | null): Promise<void>;
  require(instance: string): Promise<void>;
  delete(instance: string): Promise<void>;
  /** Leaves out recent trial instances, which another replica may still be using. */
  list(): Promise<string[]>;
}

export function createVolumes(cluster: Cluster, blueprint: Blueprint, clock: Clock): Volumes {
  const labelSelector = `${LABELS.installation}=${blueprint.installation}`;
  const read = (name: string) =>
    cluster.ask((api, where) => api.readNamespacedPersistentVolumeClaim({ ...where, name })).catch(ignore('not_found'));

  return {
    async ensure(instance, disk) {
      // Read first: a full quota refuses even a claim that exists.
      if (await read(instance)) return;
      const body = volumeClaim(blueprint, instance, disk);
      await cluster.ask((api, where) => api.createNamespacedPersistentVolumeClaim({ ...where, body }));
    },
    async require(instance) {
      const found = await read(instance);
      if (found && !found.metadata?.deletionTimestamp) return;
      const hint = 'Restore a claim of that name and wake the box, or delete the box.';
      throw new SandpenError('box_failed', `The volume claim ${instance}, with the box's files, was deleted.`, hint);
    },
    async delete(name) {
      await cluster
        .ask((api, where) => api.deleteNamespacedPersistentVolumeClaim({ ...where, name }))
        .catch(ignore('not_found'));
    },
    async list() {
      const { items } = await cluster.ask((api, where) =>
        api.listNamespacedPersistentVolumeClaim({ ...where, labelSelector }),
      );
      return items.flatMap(({ metadata: { name = '', creationTimestamp } = {} }) =>
        name.startsWith(TRIAL) && clock.now() - Number(creationTimestamp) < LONGEST_TRIAL_MS ? [] : name,
      );
    },
  };
}
