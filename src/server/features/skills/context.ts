import type { Platform } from '../../platform/index.js';
import type { Storage } from '../../resources/storage/index.js';
import type { Vault } from '../../resources/vault/index.js';
import type { Driver } from '../../runtime/driver.js';
import type { Boxes } from '../../sandbox/boxes/index.js';
import type { Execs } from '../../sandbox/execs/index.js';

export interface SkillContext extends Platform {
  boxes: Boxes;
  execs: Execs;
  storage: Storage;
  vault: Vault;
  driver: Pick<Driver, 'host' | 'capabilities'>;
}
