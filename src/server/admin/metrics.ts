import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Endpoint } from '../../api/routes.js';
import { BOX_STATES } from '../../api/states.js';
import type { Platform } from '../platform/index.js';
import type { Boxes } from '../sandbox/boxes/index.js';
import { countBoxes } from '../sandbox/boxes/rows.js';

export type Metrics = ReturnType<typeof createMetrics>;

export function createMetrics({ db, bus }: Pick<Platform, 'db' | 'bus'>, boxes: Boxes) {
  const registry = new Registry();
  const metric = (name: string, help: string, ...labelNames: string[]) => ({
    name: `sandpen_${name}`,
    help,
    labelNames,
    registers: [registry],
  });
  // The default samples the event loop every 10 ms, which would keep an idle laptop busy.
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 500 });

  const requests = new Histogram({
    ...metric('request_seconds', 'How long requests take, streams included.', 'method', 'route', 'status'),
    buckets: [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60],
  });
  const execs = new Counter(metric('execs_total', 'Commands that have ended, by reason.', 'reason'));
  const states = new Gauge(metric('boxes', 'Boxes, by state.', 'state'));
  const pooled = new Gauge(metric('pool_ready', 'Pre-started boxes that are ready.'));
  bus.on('exec.ended', async (_trx, { exec }) => execs.inc({ reason: exec.reason ?? 'exited' }));

  return {
    observe: ({ method, path }: Pick<Endpoint, 'method' | 'path'>, status: number, seconds: number) =>
      requests.observe({ method, route: path, status }, seconds),
    async render() {
      const counts = await countBoxes(db);
      for (const state of BOX_STATES) states.set({ state }, counts[state] ?? 0);
      pooled.set(await boxes.pool.ready());
      return registry.metrics();
    },
  };
}
