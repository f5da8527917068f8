import type { Driver } from '../drivers/driver.js';
import type { Firewall } from '../egress/firewall.js';
import type { Base } from '../events/index.js';
import type { Vault } from '../vault/index.js';
import type { RequireRoom } from './room.js';

/** What the parts of this feature share. */
export interface BoxContext extends Base {
  driver: Driver;
  firewall: Firewall;
  vault: Vault;
  requireRoom: RequireRoom;
}
