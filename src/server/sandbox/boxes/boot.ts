import type { BoxRow } from '../../platform/database/schema.js';
import { createSemaphore } from '../../platform/util/async.js';
import { newId, newSecret } from '../../platform/util/ids.js';
import { newestOf } from '../../resources/environments/index.js';
import type { SharedFolder } from '../../runtime/driver.js';
import { deliverClaim } from './claim.js';
import type { BoxContext } from './context.js';
import { bareGuest } from './guest-client.js';
import type { Pool, PreStarted } from './pool.js';
import { settingsOf } from './rows.js';
import { defaultLimits } from './settings.js';

/** Starts a box's processes and delivers its claim. `held` aborts when the box's lease is lost, or the server stops. */
export type Boot = (box: BoxRow, held: AbortSignal) => Promise<{ host_secret: string; bundle: string }>;

export function createBoot(context: BoxContext, pool: Pool): Boot {
  const { db, driver, settings, log, bundles, jobs, requireCapacity } = context;
  const queue = createSemaphore(driver.host.sizing.startsAtOnce);

  function hasUsualLimits(box: BoxRow): boolean {
    const { memory, cpus } = settingsOf(box);
    const usual = defaultLimits(driver, settings);
    return memory === usual.memory && cpus === usual.cpus;
  }

  function suitsPool(box: BoxRow): boolean {
    const { image, imageLayers } = settingsOf(box);
    const hasUsualImage = driver.capabilities.pullsImages
      ? image === driver.capabilities.pullsImages.defaultImage
      : !imageLayers;
    return hasUsualImage && (driver.runtime.setLimits !== undefined || hasUsualLimits(box));
  }

  async function claim(box: BoxRow, { instance_id, boot_secret }: PreStarted, held: AbortSignal): Promise<string> {
    const hostSecret = newSecret();
    await deliverClaim(context, bareGuest(driver, instance_id, boot_secret), box, hostSecret, held);
    return hostSecret;
  }

  async function adopt(box: BoxRow, instance: PreStarted, held: AbortSignal): Promise<string> {
    const { image, memory, cpus } = settingsOf(box);
    await driver.runtime.requireFit?.(instance.instance_id, image);
    if (!hasUsualLimits(box)) await driver.runtime.setLimits?.(instance.instance_id, { memory, cpus });
    return claim(box, instance, held);
  }

  async function startCold(
    box: BoxRow,
    used: string | null,
    { bundle, folders }: { bundle: string; folders: SharedFolder[] | undefined },
    held: AbortSignal,
  ): Promise<string> {
    held.throwIfAborted();
    const instance = { instance_id: used ?? newId('instance'), boot_secret: newSecret() };
    // The wait in the queue may have outlasted the lease. The fenced write keeps us from stopping another server's start.
    const ours = jobs('boxes').fenced(db, box.id);
    if (!(await ours.set({ instance_id: instance.instance_id }).returning('id').executeTakeFirst()))
      throw new Error('Another server has taken the box over.');
    if (used) await driver.runtime.stop(used);
    await Promise.all([requireCapacity('memory'), bundles.obtain(bundle)]);
    const stored = settingsOf(box);
    const shape = { ...stored, folders, bundle };
    const hasRun = box.bundle !== null;
    held.throwIfAborted();
    await driver.runtime.start(instance.instance_id, { secret: instance.boot_secret, limits: stored, shape, hasRun });
    return claim(box, instance, held);
  }

  return async (box, held) => {
    held.throwIfAborted();
    const { environment, snapshots, disk, folders } = settingsOf(box);
    const pinned = environment && (await newestOf(db, box.org_id, environment.name))?.bundle;
    const bundle = pinned ?? bundles.current;
    const isUsual = !box.instance_id && suitsPool(box) && snapshots.length === 0 && !disk && !folders;
    const pooled = isUsual ? await pool.take(box.id, bundle) : undefined;
    try {
      if (pooled) return { bundle, host_secret: await adopt(box, pooled, held) };
    } catch (err) {
      log.warn({ err, box: box.id }, 'a pre-started box was unusable, so it starts again');
    }
    // This runs outside the queue: a listener may start a box of its own, which would deadlock in a full queue.
    const mounts = { bundle, folders: (await context.events.starting.emit(box)).find(Boolean) ?? folders };
    const used = pooled?.instance_id ?? box.instance_id;
    return { bundle, host_secret: await queue(() => startCold(box, used, mounts, held)) };
  };
}
