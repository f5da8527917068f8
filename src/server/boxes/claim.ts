import type { Claim } from '../../contract/guest.js';
import type { Driver } from '../drivers/driver.js';
import type { BoxRow } from '../store/schema.js';
import { newSecret } from '../support/ids.js';
import { settingsOf } from './rows.js';

/** The whole handoff. Every start of a box delivers what this returns, and nothing else. */
export function buildClaim(box: BoxRow, driver: Driver): Claim {
  return {
    identity: { box_id: box.id, org_id: box.org_id, name: box.name },
    host_secret: newSecret(),
    env: { ...driver.imageVariables, ...settingsOf(box).env },
  };
}
