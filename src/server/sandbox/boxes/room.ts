import { SandpenError } from '../../../api/errors.js';
import type { Settings } from '../../../api/settings.js';
import { formatSize } from '../../../api/units.js';
import type { Driver } from '../../runtime/driver.js';

/** Refuses while less than the reserve is free, or would be once `coming` more bytes have arrived. */
export type RequireCapacity = (kind: 'disk' | 'memory', coming?: number) => Promise<void>;

/** Frees that many bytes and returns true, if it can. */
type GiveWay = (kind: 'disk' | 'memory', bytes: number) => Promise<boolean>;

/** Pre-started boxes give way first. */
export function createCapacityCheck(driver: Driver, settings: Settings, giveWay: GiveWay): RequireCapacity {
  return async (kind, coming = 0) => {
    const reserve = settings[`${kind}-reserve`];
    const free = (await driver.host.free())[kind];
    if (free - coming >= reserve) return;
    // Where boxes have no one host, it is the server's own disk that is short, and the pools hold none of that.
    if (driver.host.total && (await giveWay(kind, reserve + coming - free))) return;
    // Another caller may have made them give way meanwhile.
    if ((await driver.host.free())[kind] - coming >= reserve) return;
    const facts = `${formatSize(free)} is free, and it keeps ${formatSize(reserve)} in reserve`;
    const remedy = kind === 'disk' ? 'Delete files or boxes' : 'Stop or delete boxes';
    const hint = `${remedy} (sandpen box list), or lower the server's --${kind}-reserve.`;
    throw new SandpenError('host_full', `The server is short of ${kind}: ${facts}.`, hint);
  };
}
