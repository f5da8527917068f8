import { z } from 'zod';
import { SandpenError } from '../../../../api/errors.js';
import { Labels, PageQuery, QueryCount, Time, text } from '../../../../api/fields.js';
import { findBox, listBoxes } from '../../../sandbox/boxes/rows.js';
import type { E2bContext } from '../context.js';
import { check } from '../exchange.js';
import { readSandbox, untagged } from '../sandboxes.js';
import { type Operations, operation, type Wire } from './operation.js';
import { infoOf } from './present.js';

const access = 'boxes:read';
const STATES = { running: ['starting', 'running'], paused: ['paused', 'stopped', 'failed'] } as const;

export const Paging = z.strictObject({ limit: PageQuery.shape.limit, nextToken: PageQuery.shape.cursor });

const Listing = Paging.extend({
  metadata: z.string().default(''),
  state: z
    .string()
    .default('')
    .transform((list) => (list || 'running,paused').split(','))
    .pipe(z.array(z.enum(['running', 'paused']))),
  template: text(100).transform(untagged).optional(),
  startedAfter: Time.optional(),
  order: z.enum(['asc', 'desc']).default('desc'),
});

const Span = z.strictObject({ start: QueryCount.default(0), end: QueryCount.default(Number.MAX_SAFE_INTEGER) });

/** The filter is a query string of its own, whose names and values are encoded once more. */
export function parseMetadata(filter: string): Record<string, string> {
  try {
    return Object.fromEntries([...new URLSearchParams(filter)].map((pair) => pair.map(decodeURIComponent)));
  } catch {
    throw new SandpenError('invalid_request', 'The metadata filter is not properly encoded.');
  }
}

/** What describes sandboxes, and wakes none. */
export function queryOperations(context: E2bContext): Operations {
  const { db } = context;
  return {
    'GET /sandboxes/{id}': operation({ access }, async (call) =>
      infoOf(context, await readSandbox(db, await findBox(db, call.caller.org_id, call.id)), call),
    ),

    // Only the boxes that this frontend made are listed: a script that kills all sandboxes must not take lasting boxes.
    'GET /sandboxes': operation({ access, query: Listing }, async (call) => {
      const { limit, nextToken, metadata, state, template, startedAfter, order } = call.query;
      const rows = await listBoxes(db, {
        org_id: call.caller.org_id,
        labels: check(Labels, parseMetadata(metadata), 'query'),
        among: db
          .selectFrom('e2b_sandboxes')
          .select('box_id')
          .where((row) => row.and({ template })),
        states: state.flatMap((each) => STATES[each]),
        createdSince: startedAfter ? Date.parse(startedAfter) : undefined,
        page: { order, after: nextToken, limit: limit + 1 },
      });
      if (rows.length > limit) call.setNextToken(rows[limit - 1]?.id ?? null);
      return Promise.all(rows.slice(0, limit).map(async (row) => infoOf(context, await readSandbox(db, row), call)));
    }),

    'GET /sandboxes/{id}/metrics': operation({ access, query: Span }, async ({ id, query, native }) => {
      const { items } = await native('GET /v1/{holder}/{id}/metrics', { params: { id } });
      const all = items.map((sample): Wire['SandboxMetric'] => ({
        timestamp: sample.time,
        timestampUnix: Math.round(Date.parse(sample.time) / 1000),
        cpuCount: Math.ceil(sample.cpu_count),
        cpuUsedPct: Math.min(100, (100 * sample.cpu_used) / sample.cpu_count),
        memUsed: sample.memory_used,
        memTotal: sample.memory_total,
        memCache: sample.memory_cache,
        diskUsed: sample.disk_used,
        diskTotal: sample.disk_total,
      }));
      return all.filter(({ timestampUnix }) => timestampUnix >= query.start && timestampUnix <= query.end);
    }),
  };
}
