import type { Webhooks } from '../webhooks/index.js';
import type { WorkspaceContext } from '../workspaces/context.js';

export interface TerminalContext extends WorkspaceContext {
  webhooks: Webhooks;
}
