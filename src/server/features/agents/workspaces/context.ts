import type { Caller } from '../../../platform/calls.js';
import type { Vault } from '../../../resources/vault/index.js';
import type { WorkContext } from '../../../sandbox/execs/box-client.js';
import type { Places } from './places.js';

export interface WorkspaceContext extends WorkContext {
  vault: Vault;
  places: Places;
}

export interface Requester {
  caller: Caller;
  signal: AbortSignal;
}

/** Lets the caller use a workspace's own secrets, which `terminals:write` covers. The key's limit on hosts still holds. */
export function withOwnSecrets(caller: Caller): Caller {
  return { ...caller, scopes: [...caller.scopes, 'vault:read'] };
}
