import type { Tables } from '../../platform/database/schema.js';

type Table = keyof Tables;

export interface Rule {
  table: Table;
  /** The setting that says how long a row stays. */
  keep: 'keep-logs' | 'keep-events';
  /** The column from which that counts. While it is null, the row stays. */
  since: string;
  /** The columns that tell its rows apart, if that is not `id`. */
  key?: string;
  /** A further condition on the rows to remove, in SQL. */
  only?: string;
  /** The rows that go with it, in this order: each table, and its column for the row's id. */
  along?: Partial<Record<Table, string>>;
}

export const RULES: Rule[] = [
  { table: 'execs', keep: 'keep-logs', since: 'ended_at' },
  { table: 'egress', keep: 'keep-logs', since: 'last_at', key: 'box_id, id' },
  {
    table: 'runs',
    keep: 'keep-logs',
    since: 'ended_at',
    only: 'lease_until is null and not exists (select 1 from pipelines p where p.id = pipeline_id and p.ended_at is null)',
    along: { run_logs: 'run_id' },
  },
  {
    table: 'pipelines',
    keep: 'keep-logs',
    since: 'ended_at',
    only: 'not exists (select 1 from runs where pipeline_id = pipelines.id)',
  },
  { table: 'audit', keep: 'keep-events', since: 'time', key: 'org_id, id' },
  { table: 'tokens', keep: 'keep-events', since: 'expires_at' },
  { table: 'session_events', keep: 'keep-events', since: 'time', key: 'session_id, seq' },
  { table: 'sessions', keep: 'keep-events', since: 'ended_at', along: { session_events: 'session_id' } },
  {
    table: 'boxes',
    keep: 'keep-events',
    since: 'deleted_at',
    // A box that is still being cleared away, or whose commands' logs are kept for longer, waits. So does the source
    // of an environment, by which the E2B frontend knows its snapshots.
    only: `lease_until is null and not exists (select 1 from sessions where box_id = boxes.id)
      and not exists (select 1 from terminals where box_id = boxes.id)
      and not exists (select 1 from execs where box_id = boxes.id)
      and not exists (select 1 from environments where box_id = boxes.id)`,
    along: { egress: 'box_id', box_labels: 'box_id', e2b_sandboxes: 'box_id' },
  },
];
