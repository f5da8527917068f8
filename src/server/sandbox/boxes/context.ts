import type { BoxRow } from '../../platform/database/schema.js';
import type { Platform } from '../../platform/index.js';
import type { Bundles } from '../../resources/bundles/index.js';
import type { Images } from '../../resources/images/index.js';
import type { Vault } from '../../resources/vault/index.js';
import type { Driver, SharedFolder } from '../../runtime/driver.js';
import type { Firewall } from '../egress/firewall.js';
import type { Activity } from './activity.js';
import type { RequireCapacity } from './room.js';

/** Work that a higher floor does at a box's turning points, and that cannot be done in a transaction. */
export interface Hooks {
  /** While its guest still answers. */
  beforeSleep?(box: BoxRow): Promise<void>;
  /** Asked before an idle box pauses, since a hold dies with its server. */
  isBusy?(box: BoxRow): Promise<boolean>;
  /** Before each start. What it returns takes the place of the box's stored folders. It may start other boxes. */
  pinFolders?(box: BoxRow): Promise<SharedFolder[] | undefined>;
  afterBoot?(box: BoxRow): Promise<void>;
  /** Returns once the box has the repo that it was asked for with, if any. A failed clone deletes the box, and throws. */
  awaitRepo?(id: string): Promise<void>;
}

/** What this feature needs of the floors below it. */
export interface BoxParts {
  driver: Driver;
  firewall: Firewall;
  vault: Vault;
  bundles: Bundles;
  images: Images;
}

/** What the parts of this feature share. */
export interface BoxContext extends Platform, BoxParts {
  hooks: Hooks;
  activity: Activity;
  requireCapacity: RequireCapacity;
}
