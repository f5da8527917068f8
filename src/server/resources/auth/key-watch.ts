import type { Platform } from '../../platform/index.js';
import { createWatchlist, type Watchlist } from '../../platform/net/watchlist.js';
import { keyTopic, readKeyRow, refusalOf } from './keys.js';

/** Ends what a key has open when it is revoked or expires, since a stream is authenticated only at its start. */
export type KeyWatch = Watchlist;

export function createKeyWatch(platform: Platform): KeyWatch {
  return createWatchlist(platform, {
    name: 'checking the key of open streams',
    topics: (id) => [keyTopic(id)],
    async check(id) {
      const key = await readKeyRow(platform.db, id);
      return refusalOf(key, platform.clock.now()) ?? key.expires_at;
    },
  });
}
