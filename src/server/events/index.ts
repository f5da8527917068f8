import type { Core } from '../support/core.js';
import { type Audit, createAudit } from './audit.js';
import { type Bus, createBus } from './bus.js';

/** What the features above this floor are given. */
export interface Base extends Core {
  bus: Bus;
  audit: Audit;
}

export function withEvents(core: Core): Base {
  return { ...core, bus: createBus(), audit: createAudit(core.clock) };
}
