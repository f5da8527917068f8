import type { Driver } from '../drivers/driver.js';
import type { Base } from '../events/index.js';
import type { RequireRoom } from './room.js';

/** What the parts of this feature share. */
export interface BoxContext extends Base {
  driver: Driver;
  requireRoom: RequireRoom;
}
