import type { bundleRoutes } from '../../../api/environments.js';
import type { HandlersOf } from '../../platform/calls.js';
import type { Platform } from '../../platform/index.js';
import type { Bundles } from './index.js';

export function bundleHandlers(
  { db, audit }: Platform,
  bundles: Bundles,
  onChange: () => Promise<void>,
): HandlersOf<typeof bundleRoutes> {
  return {
    async 'POST /v1/bundles'({ caller }) {
      const before = bundles.current;
      const bundle = await bundles.release();
      await audit(db, caller, 'bundle.release', bundle.hash);
      if (bundle.hash !== before) await onChange();
      return bundle;
    },
    'GET /v1/bundles': async () => ({ items: await bundles.list(), next_cursor: null }),
  };
}
