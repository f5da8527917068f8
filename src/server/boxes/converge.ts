import { messageOf } from '../../contract/errors.js';
import { guestReplies } from '../../contract/guest.js';
import type { BoxRow } from '../store/schema.js';
import { theServer } from '../support/calls.js';
import { createQueue, createTurns } from '../support/tasks.js';
import type { Boot } from './boot.js';
import { deliverClaim } from './claim.js';
import type { BoxContext } from './context.js';
import { bareGuest } from './guest-client.js';
import { readBox } from './rows.js';
import { NO_LEASE, transition } from './transitions.js';

export const GUEST_DIED = 'Its guest was killed, or ran out of memory.';

/** Makes a box what its row says, and returns the row. It may be called at any time, and again after a crash. */
export type Converge = (id: string) => Promise<BoxRow>;

export function createConverge(context: BoxContext, boot: Boot): Converge {
  const { db, driver, signal, log } = context;
  const inTurn = createTurns();
  // Nobody waits for a deleted box's folder to go, so that yields to starts.
  const inSpareTime = createQueue(1);

  async function setFrozen(box: BoxRow, instance: string, frozen: boolean): Promise<void> {
    if (driver.canFreeze) return driver.setFrozen(instance, frozen);
    const guest = bareGuest(driver, instance, box.host_secret ?? '');
    await guest.ask(frozen ? 'freeze' : 'thaw', {}, guestReplies.done, signal);
  }

  /** Its rules or secrets may have changed. The proxy knows that already, so a guest that misses this harms only itself. */
  async function renewClaim(box: BoxRow, instance: string): Promise<void> {
    const secret = box.host_secret ?? '';
    await deliverClaim(context, bareGuest(driver, instance, secret), box, secret).catch(async (err) => {
      if (!(await driver.isAlive(instance))) throw err;
      log.warn({ err, box: box.id }, 'a box did not take its new claim');
    });
  }

  async function release(box: BoxRow): Promise<void> {
    await db
      .updateTable('boxes')
      .set({ ...NO_LEASE, ...(box.deleted_at !== null && { instance_id: null }) })
      .where('id', '=', box.id)
      .where('version', '=', box.version)
      .execute();
  }

  async function bringDown(box: BoxRow): Promise<void> {
    const instance = box.instance_id;
    if (instance) await (box.deleted_at === null ? driver.stop(instance) : inSpareTime(() => driver.destroy(instance)));
    await release(box);
  }

  async function bringUp(box: BoxRow): Promise<BoxRow | undefined> {
    if (box.state === 'starting' || !box.instance_id) {
      return transition(context, box, { to: 'running', done: { host_secret: await boot(box) } });
    }
    await setFrozen(box, box.instance_id, box.state === 'paused');
    if (box.state === 'running') await renewClaim(box, box.instance_id);
    await release(box);
    return undefined;
  }

  /** Returns whether the failure stands. It does not if the box was stopped or deleted meanwhile. */
  async function fail(box: BoxRow, err: unknown): Promise<boolean> {
    signal.throwIfAborted();
    const died = box.state !== 'starting' && !(await driver.isAlive(box.instance_id ?? ''));
    const error = died ? GUEST_DIED : messageOf(err);
    const failed = await transition(context, box, {
      to: 'failed',
      cause: 'lost',
      error,
      by: [theServer(box), 'box.fail'],
    });
    if (!failed) return false;
    log.warn({ err, box: box.id }, 'a box failed');
    await bringDown(failed);
    return box.state === 'starting';
  }

  return (id) =>
    inTurn(id, async () => {
      for (let box = await readBox(db, id), next: BoxRow | undefined; ; box = next ?? (await readBox(db, id))) {
        next = undefined;
        if (box.lease_until === null) return box;
        if (box.deleted_at !== null || box.state === 'stopped' || box.state === 'failed') {
          await bringDown(box);
          continue;
        }
        try {
          next = await bringUp(box);
        } catch (error) {
          if (await fail(box, error)) throw error;
        }
      }
    });
}
