import type { Home } from '../contract/home.js';
import { forgetOldAttempts } from './auth/idempotency.js';
import { createKeyWatch } from './auth/key-watch.js';
import { ensureOwner } from './auth/owner.js';
import { accessHandlers } from './auth/routes.js';
import { createBoxes } from './boxes/index.js';
import { boxHandlers } from './boxes/routes.js';
import type { FindTarget } from './boxes/target.js';
import type { Driver } from './drivers/driver.js';
import { withEvents } from './events/index.js';
import { createExecs } from './execs/index.js';
import { execHandlers } from './execs/routes.js';
import { fileHandlers } from './files/routes.js';
import type { Service } from './http/serve.js';
import { createMetrics } from './operations/metrics.js';
import { serverHandlers } from './operations/routes.js';
import { createSessions } from './sessions/index.js';
import { sessionHandlers } from './sessions/routes.js';
import type { Core } from './support/core.js';
import { repeat } from './support/tasks.js';

export interface Features extends Service {
  /** Starts the timers and the pool. They end with the core's signal. */
  run(): void;
  /** Call once the core's signal has aborted. */
  finish(): Promise<void>;
}

/** Builds the floors from the ground up, and takes over what an earlier server left. */
export async function createFeatures(core: Core, home: Home, driver: Driver, stop: () => void): Promise<Features> {
  const base = withEvents(core);
  const owner = await ensureOwner(base, home.ownerKeyFile);
  const keyWatch = createKeyWatch(base);
  const boxes = createBoxes(base, driver);
  const execs = createExecs(base, boxes);
  const sessions = createSessions(base, boxes, execs);
  const metrics = createMetrics(base, boxes);
  const findTarget: FindTarget = ({ caller, params }) => ({ boxes, sessions })[params.holder].target(caller, params.id);

  await boxes.reconciler.recover();
  await execs.recover();

  return {
    handlers: {
      ...accessHandlers(base, owner, keyWatch),
      ...boxHandlers(base, boxes),
      ...execHandlers(base, boxes, execs, findTarget),
      ...fileHandlers(base, boxes, findTarget),
      ...sessionHandlers(base, boxes, sessions),
      ...serverHandlers(base, { boxes, driver, metrics, stop }),
    },
    keyWatch,
    observe: metrics.observe,
    run() {
      boxes.reconciler.run();
      repeat(base, 'ending sessions', 250, sessions.sweep);
      repeat(base, 'checking the keys of open streams', 1000, keyWatch.recheck);
      repeat(base, 'forgetting idempotency keys', 600_000, () => forgetOldAttempts(base));
    },
    finish: boxes.reconciler.finish,
  };
}
