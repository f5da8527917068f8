import type { environmentRoutes } from '../../../api/environments.js';
import type { HandlersOf } from '../../platform/calls.js';
import { fetchPage } from '../../platform/database/paging.js';
import type { EnvironmentRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import { requireGrants, requireWithinServer } from '../auth/grants.js';
import type { Bundles } from '../bundles/index.js';
import type { Vault } from '../vault/index.js';
import { findEnvironment, type HostFacts, presentEnvironment, templateOf } from './index.js';

interface Parts {
  bundles: Bundles;
  vault: Vault;
  driver: HostFacts;
  /** Removes the layers that nothing uses. */
  collect(): Promise<void>;
}

export function environmentHandlers(
  platform: Platform,
  { bundles, vault, driver, collect }: Parts,
): HandlersOf<typeof environmentRoutes> {
  const { db, audit } = platform;
  const present = (row: EnvironmentRow) => presentEnvironment(row, driver);

  return {
    'GET /v1/environments'({ caller, query }) {
      const all = db
        .selectFrom('environments')
        .selectAll()
        .where((row) => row.and({ org_id: caller.org_id, box_id: query.box_id }));
      const newest = all.where('version', '=', ({ selectFrom }) =>
        selectFrom('environments as other')
          .select(({ fn }) => fn.max('other.version').as('version'))
          .whereRef('other.org_id', '=', 'environments.org_id')
          .whereRef('other.name', '=', 'environments.name'),
      );
      return fetchPage(query.name ? all.where('name', '=', query.name) : newest, query, present);
    },

    'GET /v1/environments/{name}': async ({ caller, params }) =>
      present(await findEnvironment(db, caller.org_id, params.name)),

    async 'PATCH /v1/environments/{name}'({ caller, params, body: { bundle, ...carried } }) {
      const row = await findEnvironment(db, caller.org_id, params.name);
      const changed = { ...templateOf(row), ...carried };
      const template = { ...changed, env: vault.variables.seal(row.org_id, changed.env) };
      // A changed start command would run with the environment's secrets, so the key needs the old grants as well as the new.
      for (const reach of [templateOf(row), template]) await requireGrants(platform, caller, reach);
      await vault.require(caller.org_id, carried.secrets ?? []);
      requireWithinServer(platform, carried.allow ?? []);
      const pin = bundle === undefined ? row.bundle : bundle === 'latest' ? null : await bundles.find(bundle);

      await db.transaction().execute(async (trx) => {
        const versions = trx.updateTable('environments').where('org_id', '=', row.org_id).where('name', '=', row.name);
        await versions.set({ bundle: pin }).execute();
        await versions
          .set({ template: JSON.stringify(template) })
          .where('id', '=', row.id)
          .execute();
        await audit(trx, caller, 'environment.set', row.id, {
          name: row.name,
          bundle: pin,
          changed: Object.keys(carried),
        });
      });
      return present({ ...row, template: JSON.stringify(template), bundle: pin });
    },

    async 'DELETE /v1/environments/{name}'({ caller, params }) {
      const { id, org_id, name } = await findEnvironment(db, caller.org_id, params.name);
      await db.transaction().execute(async (trx) => {
        const versions = trx.deleteFrom('environments').where('org_id', '=', org_id).where('name', '=', name);
        await (params.name === name ? versions : versions.where('id', '=', id)).execute();
        await audit(trx, caller, 'environment.delete', id, { name: params.name });
      });
      await collect();
    },
  };
}
