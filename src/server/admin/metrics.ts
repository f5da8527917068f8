import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Endpoint } from '../../api/routes.js';
import { BOX_STATES } from '../../api/states.js';
import type { Platform } from '../platform/index.js';
import type { Boxes } from '../sandbox/boxes/index.js';
import { kindOf, POOL_KINDS } from '../sandbox/boxes/pool.js';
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
  const pooled = new Gauge(metric('pool_ready', 'Pre-started boxes of the default image that are ready.'));
  // By kind, and not by name: the names of images and environments are their orgs' own, and have no bound.
  const pools = {
    size: new Gauge(metric('pools_size', 'How many boxes the pools should hold, by kind.', 'kind')),
    ready: new Gauge(metric('pools_ready', 'Pre-started boxes that are ready, by kind.', 'kind')),
    hits: new Counter(metric('pool_hits_total', 'Creates that took a pre-started box, by kind.', 'kind')),
    misses: new Counter(metric('pool_misses_total', 'Creates that found no pre-started box, by kind.', 'kind')),
  };
  bus.on('exec.ended', async (_trx, { exec }) => execs.inc({ reason: exec.reason ?? 'exited' }));

  async function readPools(): Promise<void> {
    const all = await boxes.pool.status();
    for (const each of Object.values(pools)) each.reset();
    for (const kind of POOL_KINDS) {
      const own = all.filter((pool) => kindOf(pool) === kind);
      const total = (field: 'size' | 'ready') => own.reduce((sum, pool) => sum + pool[field], 0);
      if (kind === 'default') pooled.set(total('ready'));
      pools.size.set({ kind }, total('size'));
      pools.ready.set({ kind }, total('ready'));
      pools.hits.inc({ kind }, boxes.pool.totals[kind].hits);
      pools.misses.inc({ kind }, boxes.pool.totals[kind].misses);
    }
  }

  return {
    observe: ({ method, path }: Pick<Endpoint, 'method' | 'path'>, status: number, seconds: number) =>
      requests.observe({ method, route: path, status }, seconds),
    async render() {
      const counts = await countBoxes(db);
      for (const state of BOX_STATES) states.set({ state }, counts[state] ?? 0);
      await readPools();
      return registry.metrics();
    },
  };
}
