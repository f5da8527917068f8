import type { Vault } from '../../../resources/vault/index.js';
import type { WorkContext } from '../../../sandbox/execs/box-client.js';
import type { Places } from './places.js';

export interface WorkspaceContext extends WorkContext {
  vault: Vault;
  places: Places;
}
