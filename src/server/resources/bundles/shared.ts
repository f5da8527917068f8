import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { packFolder } from '../../../protocol/pack.js';
import { unpackFolder } from '../../../protocol/unpack.js';
import { abortable } from '../../platform/blobs/blobs.js';
import { timeOf } from '../../platform/core.js';
import type { Platform } from '../../platform/index.js';
import { singleflight } from '../../platform/util/async.js';
import { placeFolder } from '../../platform/util/files.js';
import type { BlobTracker } from '../storage/blob-tracker.js';
import { type Bundles, findIn, KEPT_RELEASES } from './index.js';

export interface SharedBundles extends Bundles {
  /** Makes this server's current bundle outlast its data folder, and drops the oldest that nothing pins. */
  share(): Promise<void>;
}

const blobOf = (hash: string) => `server/bundles/${hash}`;

/** With --storage-url, a data folder may be one of several and short-lived, so releases are kept in the bucket too. */
export function shareBundles(platform: Platform, own: Bundles, blobTracker: BlobTracker): SharedBundles {
  const { db, exclusively, settings } = platform;
  if (!settings['storage-url']) return Object.assign(own, { share: async () => {} });
  const stored = () => db.selectFrom('bundles').selectAll().orderBy('released_at', 'desc').execute();
  const once = singleflight<void>();

  async function upload(hash: string, held: AbortSignal): Promise<void> {
    const release = (await own.list()).find((each) => each.hash === hash);
    if (!release) return;
    const tar = () => abortable(packFolder(own.folderOf(hash)), held);
    const findRow = async () => (await stored()).find((each) => each.hash === hash);
    if (await findRow()) {
      if ((await blobTracker.damaged()).some(({ key }) => key === blobOf(hash)))
        await blobTracker.replace(blobOf(hash), tar(), findRow);
      return;
    }
    await blobTracker.put(blobOf(hash), tar());
    held.throwIfAborted();
    await db.transaction().execute(async (trx) => {
      const row = { hash, version: release.version, released_at: Date.parse(release.released_at) };
      await trx.insertInto('bundles').values(row).execute();
      await blobTracker.commit(trx, blobOf(hash));
    });
  }

  async function download(hash: string): Promise<void> {
    const folder = own.folderOf(hash);
    const draft = `${own.folderOf(hash)}.new`;
    if (existsSync(folder)) return;
    await rm(draft, { recursive: true, force: true });
    await unpackFolder(blobTracker.read(blobOf(hash)), draft);
    await placeFolder(draft, folder);
  }

  async function dropOld(held: AbortSignal): Promise<void> {
    const pinned = db.selectFrom('environments').select('bundle').where('bundle', 'is not', null);
    for (const { hash } of (await stored()).slice(KEPT_RELEASES)) {
      if (hash === own.current) continue;
      held.throwIfAborted();
      await db.transaction().execute(async (trx) => {
        const row = trx.deleteFrom('bundles').where('hash', '=', hash).where('hash', 'not in', pinned);
        if (await row.returning('hash').executeTakeFirst()) await blobTracker.release(trx, blobOf(hash));
      });
    }
  }

  async function list() {
    const here = await own.list();
    const elsewhere = (await stored())
      .filter(({ hash }) => !here.some((each) => each.hash === hash))
      .map((row) => ({ ...row, released_at: timeOf(row.released_at), current: false }));
    return [...here, ...elsewhere].sort((a, b) => b.released_at.localeCompare(a.released_at));
  }

  return {
    ...own,
    get current() {
      return own.current;
    },
    list,
    async find(prefix) {
      const hash = findIn(await list(), prefix);
      await exclusively('bundles', (held) => upload(hash, held));
      return hash;
    },
    obtain: (hash) => once(hash, () => download(hash)),
    share: () => exclusively('bundles', (held) => upload(own.current, held).then(() => dropOld(held))),
  };
}
