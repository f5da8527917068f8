import { SandpenError } from '../../../api/errors.js';
import { theServer } from '../../platform/calls.js';
import type { Tables } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { inBackground, singleflight } from '../../platform/util/async.js';
import type { Vault } from '../../resources/vault/index.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { notRunning, readBox } from '../../sandbox/boxes/rows.js';
import type { Execs } from '../../sandbox/execs/index.js';
import { createClone } from './clone.js';

export interface Repos {
  /** Takes up the clones that no server is seeing to. Call it on a timer. */
  adopt(): Promise<void>;
}

/** A clone is recorded with its box. So whichever server dies, the box ends up with its repo or deleted. */
export function createRepos(platform: Platform, boxes: Boxes, execs: Execs, vault: Vault): Repos {
  const { db, bus } = platform;
  const [leases, clone, shared] = [
    platform.leases.on('clones'),
    createClone(boxes, execs, vault),
    singleflight<void>(),
  ];

  async function finish({ id, caller, repo }: Tables['clones']): Promise<void> {
    using lease = leases.keep(id);
    const forget = () => db.deleteFrom('clones').where('id', '=', id).execute();
    try {
      const box = await boxes.settled(id);
      if (box.deleted_at !== null || box.state === 'failed') throw notRunning(box);
      await clone(JSON.parse(caller), box, repo, lease.signal);
      await forget();
    } catch (error) {
      // After any other error the lease lapses, and the clone is taken up again.
      if (error instanceof SandpenError && !lease.signal.aborted && (await leases.take(id))) {
        const box = await readBox(db, id);
        await boxes.remove(theServer(box), box, 'lost');
        await forget();
      }
      throw error;
    }
  }

  bus.on('repo.asked', async (trx, { box_id, caller, repo }) => {
    const row = { id: box_id, caller: JSON.stringify(caller), repo, ...leases.fresh() };
    await trx.insertInto('clones').values(row).execute();
  });

  boxes.events.provisioning.on(async (id) => {
    // Git's words go with the box. So the server that has a client to tell takes the lease, and the right to delete.
    const owed = await db
      .updateTable('clones')
      .set(leases.fresh())
      .where('id', '=', id)
      .returningAll()
      .executeTakeFirst();
    if (owed) return shared(id, () => finish(owed));
    const box = await readBox(db, id);
    if (box.deleted_at !== null) throw notRunning(box);
  });

  return {
    async adopt() {
      for (const owed of await leases.takeLapsed()) {
        const finished = shared(owed.id, () => finish(owed)).catch((err) => {
          if (!(err instanceof SandpenError)) throw err;
          platform.log.warn({ err, box: owed.id }, 'a box did not get its repo');
        });
        inBackground(platform, 'finishing a clone', finished);
      }
    },
  };
}
