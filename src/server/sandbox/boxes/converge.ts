import { messageOf } from '../../../api/errors.js';
import { guestReplies } from '../../../protocol/guest.js';
import { theServer } from '../../platform/calls.js';
import { makeDurable } from '../../platform/database/durability.js';
import type { BoxRow } from '../../platform/database/schema.js';
import { NO_LEASE } from '../../platform/leases.js';
import { createKeyedMutex, createSemaphore, mayPass, pause, withRetries } from '../../platform/util/async.js';
import type { Boot } from './boot.js';
import { deliverClaim } from './claim.js';
import type { BoxContext } from './context.js';
import { bareGuest } from './guest-client.js';
import { layersOfBox } from './layers.js';
import { readBox } from './rows.js';
import { finishPromotion, type Promotion, taskOf } from './tasks.js';
import { recordDeath, transition } from './transitions.js';

/** How soon to look again at a box that another server is changing. The wait doubles, up to the most. */
const LOOK_AGAIN_MS = { least: 10, most: 200 };

/** Makes a box what its row says, and returns the row. It may be called at any time, on any server, and again after a crash. */
export type Converge = (id: string) => Promise<BoxRow>;

interface Attempt {
  /** Aborts when the box's lease is lost, or the server stops. */
  held: AbortSignal;
  /** No attempt follows, so an error that may pass must be dealt with as if it were lasting. */
  isLast: boolean;
  /** The errors that have been dealt with. The caller gets the first, once the box has settled. */
  failures: unknown[];
}

export function createConverge(context: BoxContext, boot: Boot): Converge {
  const { db, driver, signal, log, serverId } = context;
  const [inTurn, leases] = [createKeyedMutex(), context.leases.on('boxes')];
  // Nobody waits for a deleted box's folder to go, so that yields to starts.
  const inSpareTime = createSemaphore(1);

  async function setFrozen(box: BoxRow, instance: string, frozen: boolean): Promise<void> {
    if (driver.capabilities.canFreeze) return driver.runtime.setFrozen(instance, frozen);
    const guest = bareGuest(driver, instance, box.host_secret ?? '');
    await guest.ask(frozen ? 'freeze' : 'thaw', {}, guestReplies.done, signal);
  }

  /** Its rules or secrets may have changed. The proxy knows that already, so a guest that misses this harms only itself. */
  async function renewClaim(box: BoxRow, instance: string, { held, isLast }: Attempt): Promise<void> {
    const secret = box.host_secret ?? '';
    await deliverClaim(context, bareGuest(driver, instance, secret), box, secret, held).catch(async (err) => {
      if ((mayPass(err) && !isLast) || held.aborted || !(await driver.runtime.isAlive(instance))) throw err;
      log.warn({ err, box: box.id }, 'a box did not take its new claim');
    });
  }

  async function release(box: BoxRow): Promise<void> {
    await db
      .updateTable('boxes')
      .set({ ...NO_LEASE, ...(box.deleted_at !== null && { instance_id: null }) })
      .where('id', '=', box.id)
      .where('version', '=', box.version)
      .where('lease_owner', '=', serverId)
      .execute();
  }

  async function bringDown(box: BoxRow): Promise<void> {
    const instance = box.instance_id;
    if (instance && box.deleted_at === null) await driver.runtime.stop(instance);
    // A power cut must not bring back the row of a box whose disk has gone.
    else if (instance) await inSpareTime(() => makeDurable(db).then(() => driver.runtime.destroy(instance)));
    await release(box);
    const layers = box.deleted_at === null ? [] : layersOfBox(box);
    if (layers.length > 0) await context.images.collect(layers);
  }

  /** A box that has died unnoticed cannot be frozen, and need not be. */
  async function holdStill(box: BoxRow, instance: string): Promise<void> {
    await setFrozen(box, instance, true).catch(async (error) => {
      if (await driver.runtime.isAlive(instance)) throw error;
    });
  }

  /** Ends the task, done or not. The lease that stays then makes the box what it was. */
  async function copyDisk(box: BoxRow, instance: string, layer: string, attempt: Attempt): Promise<void> {
    try {
      if (box.state === 'running' || box.state === 'paused') await holdStill(box, instance);
      await driver.disks.snapshots.copy(instance, layer);
    } catch (error) {
      if (mayPass(error) && !attempt.isLast) throw error;
      attempt.failures.push(error);
    }
    await transition(context, box, { columns: { task: null }, fenced: true });
    // Whoever asked for the copy holds the layer. If their server died, nothing else would remove it.
    await context.images.collect([layer]);
  }

  async function promote(box: BoxRow, instance: string, task: Promotion, attempt: Attempt): Promise<void> {
    await driver.runtime.stop(instance);
    // Only the task says where the disk has gone, so it must outlast a power cut before the disk moves.
    await makeDurable(db);
    try {
      await finishPromotion(context, box, task);
    } catch (error) {
      // Once the disk has become the layer, the only way on is forwards.
      if ((mayPass(error) && !attempt.isLast) || (await driver.disks.layers.has(task.layer))) throw error;
      attempt.failures.push(error);
      await transition(context, box, { to: 'starting', columns: { task: null }, fenced: true });
    }
  }

  async function fail(box: BoxRow, error: string, err: unknown): Promise<boolean> {
    const by = [theServer(box), 'box.fail'] as const;
    const failed = await transition(context, box, {
      to: 'failed',
      cause: 'lost',
      columns: { error },
      by,
      fenced: true,
    });
    if (failed) log.warn({ err, box: box.id }, 'a box failed');
    return failed !== undefined;
  }

  async function start(box: BoxRow, { held, isLast, failures }: Attempt): Promise<BoxRow | undefined> {
    let running: BoxRow | undefined;
    try {
      const columns = { ...(await boot(box, held)), ...NO_LEASE };
      running = await transition(context, box, { to: 'running', cause: 'booted', columns, fenced: true });
    } catch (error) {
      if (signal.aborted) await abandonStart(box.id);
      if (held.aborted || (mayPass(error) && !isLast)) throw error;
      // A failure does not stand if the box was stopped, deleted or taken over meanwhile.
      if (await fail(box, messageOf(error), error)) failures.push(error);
    }
    const booted = running;
    if (booted) await withRetries(signal, async () => context.hooks.afterBoot?.(booted));
    return running;
  }

  /** The server is stopping. The next one starts the box afresh, and nothing would watch its processes until then. */
  async function abandonStart(id: string): Promise<void> {
    const box = await readBox(db, id);
    if (box.state === 'starting' && box.instance_id && leases.isOurs(box)) await driver.runtime.stop(box.instance_id);
  }

  /** Only the death of its processes fails a box that has started. Any other error leaves the change to be tried again. */
  async function update(box: BoxRow, instance: string, attempt: Attempt): Promise<void> {
    try {
      await setFrozen(box, instance, box.state === 'paused');
      if (box.state === 'running') await renewClaim(box, instance, attempt);
    } catch (error) {
      if (signal.aborted || (await driver.runtime.isAlive(instance))) throw error;
      await recordDeath(context, box, { fenced: true });
      return;
    }
    await release(box);
  }

  /** Returns the box's next row, where it knows that. */
  async function step(box: BoxRow, attempt: Attempt): Promise<BoxRow | undefined> {
    const task = taskOf(box);
    const instance = box.instance_id;
    if (box.deleted_at !== null) await bringDown(box);
    else if (task?.kind === 'copy') await copyDisk(box, instance ?? '', task.layer, attempt);
    else if (task) await promote(box, instance ?? '', task, attempt);
    else if (box.state === 'stopped' || box.state === 'failed') await bringDown(box);
    else if (box.state === 'starting' || !instance) return start(box, attempt);
    else await update(box, instance, attempt);
    return undefined;
  }

  /** Returns the row once its lease is ours, or there is none. Only the holder may touch the box's instance. */
  async function awaitTurn(seen: BoxRow): Promise<BoxRow> {
    let box = seen;
    for (let ms = LOOK_AGAIN_MS.least; box.lease_until !== null && !leases.isOurs(box); ms *= 2) {
      const taken = await leases.take(box.id);
      if (taken) return taken;
      await pause(Math.min(ms, LOOK_AGAIN_MS.most), signal);
      box = await readBox(db, box.id);
    }
    return box;
  }

  async function run(id: string, isLast: boolean, failures: unknown[]): Promise<BoxRow> {
    let box = await awaitTurn(await readBox(db, id));
    while (box.lease_until !== null) {
      using lease = leases.keep(id);
      const next = await step(box, { held: lease.signal, isLast, failures });
      box = await awaitTurn(next ?? (await readBox(db, id)));
    }
    return box;
  }

  // If every attempt fails, the lease lapses, and the reconciler comes back to the box.
  return (id) =>
    inTurn(id, async () => {
      const failures: unknown[] = [];
      const box = await withRetries(signal, (isLast) => run(id, isLast, failures));
      if (failures.length > 0 && box.deleted_at === null) throw failures[0];
      return box;
    });
}
