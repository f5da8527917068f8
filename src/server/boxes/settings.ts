import { availableParallelism } from 'node:os';
import type { CreateBox } from '../../contract/boxes.js';
import { SandpenError } from '../../contract/errors.js';
import type { Settings } from '../../contract/settings.js';
import type { Driver, Limits } from '../drivers/driver.js';
import type { StoredSettings } from './rows.js';

const HOST_IMAGE = 'host';

export function defaultLimits({ enforced }: Driver, settings: Settings): Limits {
  return {
    memory: enforced.memory ? settings['default-memory'] || null : null,
    cpus: enforced.cpus ? availableParallelism() : null,
  };
}

/** Fills in the defaults, and refuses what this host would otherwise ignore. */
export function settleSettings(asked: CreateBox, driver: Driver, settings: Settings): StoredSettings {
  for (const limit of ['memory', 'cpus', 'disk'] as const) {
    if (asked[limit] === undefined || driver.enforced[limit]) continue;
    const hint = `Leave --${limit} out, or see what the host lacks: sandpen doctor`;
    throw new SandpenError('unsupported', `This host cannot enforce a limit on a box's ${limit}.`, hint);
  }
  const { image = HOST_IMAGE, env = {}, allow = [], secrets = [] } = asked;
  if (image !== HOST_IMAGE) {
    throw new SandpenError('not_found', `There is no image ${JSON.stringify(image)}.`, `Use --image ${HOST_IMAGE}.`);
  }
  const defaults = defaultLimits(driver, settings);
  const cpus = asked.cpus === undefined ? defaults.cpus : Math.min(asked.cpus, availableParallelism());
  return { image, env, allow, secrets, memory: asked.memory ?? defaults.memory, cpus };
}
