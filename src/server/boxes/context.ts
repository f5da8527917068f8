import type { Driver } from '../drivers/driver.js';
import type { Firewall } from '../egress/firewall.js';
import type { Base } from '../events/index.js';
import type { BoxRow } from '../store/schema.js';
import type { Vault } from '../vault/index.js';
import type { RequireRoom } from './room.js';

/** Work that a higher floor does at a box's turning points, and that cannot be done in a transaction. */
export interface Hooks {
  /** While its guest still answers. */
  beforeSleep?(box: BoxRow): Promise<void>;
}

/** What the parts of this feature share. */
export interface BoxContext extends Base {
  hooks: Hooks;
  driver: Driver;
  firewall: Firewall;
  vault: Vault;
  requireRoom: RequireRoom;
}
