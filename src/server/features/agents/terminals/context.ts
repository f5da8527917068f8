import type { Vault } from '../../../resources/vault/index.js';
import type { WorkContext } from '../../../sandbox/execs/box-client.js';
import type { Notifications } from '../webhooks/index.js';
import type { Workspaces } from '../workspaces/index.js';
import type { Bell } from './bell.js';

export interface TerminalParts extends WorkContext {
  vault: Vault;
  workspaces: Workspaces;
  notifications: Notifications;
}

export interface TerminalContext extends TerminalParts {
  bell: Bell;
}
