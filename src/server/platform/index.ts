import { type Audit, createAudit } from './audit.js';
import type { Core } from './core.js';
import { type Bus, createBus } from './events.js';
import { createLeaseBook, type LeaseBook } from './leases.js';
import { createLocks, type Exclusively } from './locks.js';

/** What the features above this floor are given. */
export interface Platform extends Core {
  bus: Bus;
  audit: Audit;
  leases: LeaseBook;
  exclusively: Exclusively;
}

export function createPlatform(core: Core): Platform {
  const leases = createLeaseBook(core);
  return { ...core, leases, exclusively: createLocks(core, leases), bus: createBus(), audit: createAudit(core.clock) };
}
