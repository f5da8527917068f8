import { SandpenError } from '../../../api/errors.js';
import { theServer } from '../../platform/calls.js';
import type { Tables } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import type { Attempt } from '../../platform/jobs.js';
import { mayPass } from '../../platform/util/async.js';
import type { Vault } from '../../resources/vault/index.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import { notRunning, readBox } from '../../sandbox/boxes/rows.js';
import type { Execs } from '../../sandbox/execs/index.js';
import { createClone } from './clone.js';

export interface Repos {
  /** Finishes the clones that a dead server left, until this server stops. */
  run(): void;
}

/** A clone is recorded with its box. So whichever server dies, the box ends up with its repo or deleted. */
export function createRepos(platform: Platform, boxes: Boxes, execs: Execs, vault: Vault): Repos {
  const { db, bus, log } = platform;
  const jobs = platform.jobs('clones');
  const clone = createClone(boxes, execs, vault);

  async function finish({ id, caller, repo }: Tables['clones'], { signal, isLast }: Attempt): Promise<void> {
    const forget = () => db.deleteFrom('clones').where('id', '=', id).execute();
    try {
      const box = await boxes.settled(id);
      if (box.deleted_at !== null || box.state === 'failed') throw notRunning(box);
      await clone(JSON.parse(caller), box, repo, signal);
      await forget();
    } catch (error) {
      const hasFailed = error instanceof SandpenError && (isLast || !mayPass(error));
      if (hasFailed && !signal.aborted && (await jobs.take(id))) {
        const box = await readBox(db, id);
        await boxes.remove(theServer(box), box, 'lost');
        await forget();
      }
      throw error;
    }
  }

  bus.on('repo.asked', async (trx, { box_id, caller, repo }) => {
    const row = { id: box_id, caller: JSON.stringify(caller), repo, ...jobs.fresh() };
    await trx.insertInto('clones').values(row).execute();
  });

  boxes.events.provisioning.on(async (id) => {
    // A job also returns when its lease is lost, so only the row's absence shows that the clone is over.
    for (;;) {
      // Git's error output is deleted with the box. So the server that has a client to tell takes the lease, from any other.
      const taking = db.updateTable('clones').set(jobs.fresh()).where('id', '=', id);
      const unfinished = await taking.returningAll().executeTakeFirst();
      if (!unfinished) break;
      await jobs.run(unfinished, finish);
    }
    const box = await readBox(db, id);
    if (box.deleted_at !== null) throw notRunning(box);
  });

  const resume = (row: Tables['clones']) =>
    jobs.run(row, finish).catch((err) => {
      if (!(err instanceof SandpenError)) throw err;
      log.warn({ err, box: row.id }, 'a box did not get its repo');
    });
  return { run: () => jobs.watch(resume) };
}
