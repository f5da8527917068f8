import { type Expression, expressionBuilder, type SqlBool, sql } from 'kysely';
import { VERSION } from '../../api/version.js';
import type { Core } from './core.js';
import type { Tables } from './database/schema.js';
import type { Platform } from './index.js';
import { SERVERS_TOPIC } from './jobs.js';
import { LEASE_MS, RENEW_MS } from './leases.js';
import { requireSameSetup, type Setup } from './shared-setup.js';
import { repeat } from './util/async.js';

/** This server's place among those that share its database. None of them leads. */
export interface Membership {
  /** No other server was alive when it joined, so nothing has been looked after for a while. */
  alone: boolean;
  /** Hands its work to the others at once, which otherwise wait for its leases to lapse. */
  leave(): Promise<void>;
}

/** Matches the rows whose `server_id` names a server that has stopped or died. */
export function ofDeadServer({ clock, serverId }: Core): Expression<SqlBool> {
  const alive = expressionBuilder<Tables>().selectFrom('servers').select('id').where('alive_until', '>', clock.now());
  return sql`server_id <> ${serverId} and server_id not in ${alive}`;
}

/**
 * Call it once every feature has created its job runner. Servers join one at a time. If no other is alive, `upgradeRows`
 * runs first, and so has ended before any server serves.
 */
export async function joinServers(
  platform: Platform,
  describe: () => Promise<Setup>,
  upgradeRows: () => Promise<void>,
): Promise<Membership> {
  const { db, clock, serverId, leases, notifier, exclusively, settings } = platform;
  await leases.giveUp();
  // The data folder's lock keeps all others from a SQLite file.
  if (!settings['database-url']) {
    await upgradeRows();
    return { alone: true, leave: leases.giveUp };
  }

  let known = '';
  /** One query renews this server's heartbeat and reads the others', so that a death is noticed without a further poll. */
  async function beat(setup: Setup): Promise<void> {
    const row = { id: serverId, version: VERSION, setup: JSON.stringify(setup), alive_until: clock.now() + LEASE_MS };
    const others = await db
      .with('heartbeat', (query) =>
        query
          .insertInto('servers')
          .values(row)
          .onConflict((conflict) => conflict.column('id').doUpdateSet(row)),
      )
      .selectFrom('servers')
      .select('id')
      .where('id', '<>', serverId)
      .where('alive_until', '>', clock.now())
      .orderBy('id')
      .execute();
    const alive = others.map(({ id }) => id).join();
    if (alive !== known) await notifier.notify(db, SERVERS_TOPIC);
    known = alive;
  }

  return exclusively('joining', async () => {
    for (const table of ['locks', 'layer_holds'] as const)
      await db
        .deleteFrom(table)
        .where('lease_until', '<=', clock.now() - LEASE_MS)
        .execute();
    await db.deleteFrom('servers').where('alive_until', '<=', clock.now()).execute();
    const setup = await describe();
    const others = await db.selectFrom('servers').select('setup').where('id', '<>', serverId).execute();
    for (const other of others) requireSameSetup(setup, JSON.parse(other.setup));
    if (others.length === 0) await upgradeRows();
    await beat(setup);
    // After a quick restart the others have seen no gap in the heartbeat, so tell them that leases were given up.
    await notifier.notify(db, SERVERS_TOPIC);
    const beating = repeat(platform, 'showing that this server lives', RENEW_MS, () => beat(setup));
    return {
      alone: others.length === 0,
      async leave() {
        await beating;
        await leases.giveUp();
        await db.deleteFrom('servers').where('id', '=', serverId).execute();
        await notifier.notify(db, SERVERS_TOPIC);
      },
    };
  });
}
