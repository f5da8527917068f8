import { SandpenError } from '../../../api/errors.js';
import { SecretName } from '../../../api/fields.js';
import type { vaultRoutes } from '../../../api/vault.js';
import type { HandlersOf } from '../../platform/calls.js';
import type { Core } from '../../platform/core.js';
import { fetchPage } from '../../platform/database/paging.js';
import { requireGrants } from '../auth/grants.js';
import { presentSecret, type Vault } from './index.js';

/** `providerOf` knows the hosts of the agents' credentials. */
export function vaultHandlers(
  core: Core,
  vault: Vault,
  providerOf: (name: string) => string | undefined,
): HandlersOf<typeof vaultRoutes> {
  return {
    async 'PUT /v1/vault/{name}'({ caller, params: { name }, body }) {
      if (!SecretName.safeParse(name).success) {
        // It may be a value that was typed in the wrong place, so it is not repeated.
        const hint = 'Use a name such as API_KEY. The value goes on stdin.';
        throw new SandpenError('invalid_request', "A secret's name must be the name of a variable.", hint);
      }
      const [stored] = await vault.find(caller.org_id, [name]);
      const provider = providerOf(name);
      const hosts = body.hosts ?? (provider && !body.plain && !stored?.hosts.length ? [provider] : undefined);
      // Boxes that have the secret are about to reach these hosts.
      await requireGrants(core, caller, { allow: hosts ?? [], secrets: [] });
      return presentSecret(await vault.set(caller, name, { ...body, hosts }));
    },

    'GET /v1/vault': ({ caller, query }) =>
      fetchPage(core.db.selectFrom('secrets').selectAll().where('org_id', '=', caller.org_id), query, presentSecret),

    'DELETE /v1/vault/{name}': ({ caller, params }) => vault.remove(caller, params.name),
  };
}
