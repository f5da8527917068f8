import type { Caller } from '../../../platform/calls.js';
import type { Vault } from '../../../resources/vault/index.js';
import type { WorkContext } from '../../../sandbox/execs/box-client.js';
import type { Places } from './places.js';

export interface WorkspaceContext extends WorkContext {
  vault: Vault;
  places: Places;
}

export interface Asker {
  caller: Caller;
  signal: AbortSignal;
}

/** `terminals:write` covers a workspace's own secrets. A key's bounds on hosts still hold. */
export function withOwnSecrets(caller: Caller): Caller {
  return { ...caller, scopes: [...caller.scopes, 'vault:read'] };
}
