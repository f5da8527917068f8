import type { Vault } from '../../../resources/vault/index.js';
import type { WorkContext } from '../../../sandbox/execs/box-client.js';
import type { Webhooks } from '../webhooks/index.js';
import type { Workspaces } from '../workspaces/index.js';

export interface TerminalContext extends WorkContext {
  vault: Vault;
  workspaces: Workspaces;
  webhooks: Webhooks;
}
