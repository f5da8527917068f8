import { availableParallelism } from 'node:os';
import type { BoxRow } from '../store/schema.js';
import { newId, newSecret } from '../support/ids.js';
import { createQueue } from '../support/tasks.js';
import { deliverClaim } from './claim.js';
import type { BoxContext } from './context.js';
import { bareGuest } from './guest-client.js';
import type { Pool, PreStarted } from './pool.js';
import { settingsOf } from './rows.js';
import { defaultLimits } from './settings.js';

/** Starts a box's processes and delivers its claim. Returns the new host secret. */
export type Boot = (box: BoxRow) => Promise<string>;

export function createBoot(context: BoxContext, pool: Pool): Boot {
  const { db, driver, settings, log, requireRoom } = context;
  // A start also waits on the kernel, so a few for each core keep them all busy. More only makes each one slower.
  const queue = createQueue(availableParallelism() * 3);

  async function claim(box: BoxRow, { instance_id, boot_secret }: PreStarted): Promise<string> {
    const hostSecret = newSecret();
    await deliverClaim(context, bareGuest(driver, instance_id, boot_secret), box, hostSecret);
    return hostSecret;
  }

  async function adopt(box: BoxRow, instance: PreStarted): Promise<string> {
    const [{ memory, cpus }, usual] = [settingsOf(box), defaultLimits(driver, settings)];
    if (memory !== usual.memory || cpus !== usual.cpus) await driver.setLimits(instance.instance_id, { memory, cpus });
    return claim(box, instance);
  }

  async function startCold(box: BoxRow, used: string | null): Promise<string> {
    const instance = { instance_id: used ?? newId('instance'), boot_secret: newSecret() };
    if (used) await driver.stop(used);
    else await db.updateTable('boxes').set({ instance_id: instance.instance_id }).where('id', '=', box.id).execute();
    await requireRoom('memory');
    await driver.start(instance.instance_id, { secret: instance.boot_secret, limits: settingsOf(box) });
    return claim(box, instance);
  }

  return async (box) => {
    const pooled = box.instance_id ? undefined : await pool.take(box.id);
    try {
      if (pooled) return await adopt(box, pooled);
    } catch (err) {
      log.warn({ err, box: box.id }, 'a pre-started box was unusable, so it starts again');
    }
    return queue(() => startCold(box, pooled?.instance_id ?? box.instance_id));
  };
}
