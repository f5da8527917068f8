import { realpathSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type Expression, expressionBuilder, type SqlBool, sql } from 'kysely';
import { ignore, SandpenError } from '../../api/errors.js';
import type { Settings } from '../../api/settings.js';
import { VERSION } from '../../api/version.js';
import type { Blobs } from './blobs/blobs.js';
import type { Core } from './core.js';
import type { Tables } from './database/schema.js';
import type { Platform } from './index.js';
import { SERVERS_TOPIC } from './jobs.js';
import { LEASE_MS, RENEW_MS } from './leases.js';
import { repeat } from './util/async.js';
import { newSecret } from './util/ids.js';

const STORAGE_MARK = 'server/mark';
/** Raise it when a server of the version before would misread the rows that this one writes. */
const ROW_FORMAT = '2';

/** What servers must share besides their database, and what to say to one that does not. */
const SHARED = {
  format: [
    'runs a version that cannot read what this one writes',
    'Stop every older server first. Their boxes keep running.',
  ],
  boxes: [
    'runs its boxes where this one cannot reach them',
    'Stop it first. Several servers need --driver kubernetes.',
  ],
  keys: ['has other keys', 'Give every server the same --keys-dir. To make one: sandpen server keys DIR'],
  storage: ['stores its objects elsewhere', 'Give every server the same --storage-url.'],
} as const;

type Setup = Record<keyof typeof SHARED, string>;

/** Identifies the blob store by a random value inside it. Its URL would not do: one bucket can have several. */
async function markOf(blobs: Blobs): Promise<string> {
  const found = await text(blobs.read(STORAGE_MARK)).catch(ignore('not_found'));
  if (found) return found;
  const mark = newSecret();
  await blobs.put(STORAGE_MARK, Readable.from([Buffer.from(mark)]));
  return mark;
}

export async function describeSetup(
  settings: Settings,
  dataDir: string,
  keyFingerprint: string,
  blobs: Blobs,
): Promise<Setup> {
  const boxes = settings.driver === 'local' ? `${hostname()}:${realpathSync(join(dataDir, 'instances'))}` : 'cluster';
  return { format: ROW_FORMAT, boxes, keys: keyFingerprint, storage: await markOf(blobs) };
}

/** A server that cannot see another's boxes would take them all for dead. */
function requireSameSetup(ours: Setup, theirs: Setup): void {
  for (const part of Object.keys(SHARED) as (keyof Setup)[]) {
    const [difference, hint] = SHARED[part];
    if (ours[part] !== theirs[part])
      throw new SandpenError('setup_failed', `Another server uses this database, and ${difference}.`, hint);
  }
}

/** Matches the rows whose `server_id` names a server that has stopped or died. */
export function ofDeadServer({ clock, serverId }: Core): Expression<SqlBool> {
  const alive = expressionBuilder<Tables>().selectFrom('servers').select('id').where('alive_until', '>', clock.now());
  return sql`server_id <> ${serverId} and server_id not in ${alive}`;
}

/**
 * Call it once every feature has created its job runner. Servers join one at a time, and none leads. If no other is
 * alive, this one is `alone`, and `upgradeRows` ends before any server serves. `leave` hands its work to the others at
 * once, which otherwise wait for its leases to lapse.
 */
export async function joinServers(
  platform: Platform,
  describe: () => Promise<Setup>,
  upgradeRows: () => Promise<void>,
): Promise<{ alone: boolean; leave(): Promise<void> }> {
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
