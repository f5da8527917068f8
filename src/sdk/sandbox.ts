import type { Page } from '../api/fields.js';
import type { Input } from '../api/routes.js';
import type { Pipeline, Run, RunLogs } from '../api/runs.js';
import { isOver, type RunState } from '../api/terms.js';
import type { Abortable, Transport } from './transport.js';

/** Short enough that no reverse proxy times the request out. */
const WAIT_SECONDS = 25;

type RunOptions = Abortable & Input<'POST /v1/runs', 'body'>;
type PipeOptions = Abortable & Input<'POST /v1/pipelines', 'body'>;

/** Work that belongs to the server. A `signal` only stops the waiting; `cancel` stops the work. */
interface Jobs<Job, Options> {
  /** Resolves once it is queued. */
  start(options: Options): Promise<Job>;
  /** With `wait`, it resolves at the end or after that many seconds, whichever is first. */
  get(id: string, options?: Abortable & { wait?: number }): Promise<Job>;
  wait(id: string, options?: Abortable): Promise<Job>;
  /** Resolves once it has ended. */
  cancel(id: string, options?: Abortable): Promise<Job>;
}

/** Runs of skills. One that does not complete is returned, not thrown: look at its `state` and `error`. */
export interface Sandbox extends Jobs<Run, RunOptions> {
  run(options: RunOptions): Promise<Run>;
  pipe(options: PipeOptions): Promise<Pipeline>;
  list(options?: Abortable & Input<'GET /v1/runs', 'query'>): Promise<Page<Run>>;
  logs(id: string, options?: Abortable & { offset?: number }): Promise<RunLogs>;
  pipelines: Jobs<Pipeline, PipeOptions>;
}

function withWait<Job extends { state: RunState }, Options>(
  jobs: Omit<Jobs<Job, Options>, 'wait'>,
): Jobs<Job, Options> {
  return {
    ...jobs,
    async wait(id, { signal } = {}) {
      for (;;) {
        const job = await jobs.get(id, { wait: WAIT_SECONDS, signal });
        if (isOver(job.state)) return job;
      }
    },
  };
}

export function createSandbox(transport: Transport): Sandbox {
  const runs = withWait<Run, RunOptions>({
    start: ({ signal, ...body }) => transport.call('POST /v1/runs', { body, signal }),
    get: (id, { signal, ...query } = {}) => transport.call('GET /v1/runs/{id}', { params: { id }, query, signal }),
    cancel: (id, { signal } = {}) => transport.call('POST /v1/runs/{id}/cancel', { params: { id }, signal }),
  });
  const pipelines = withWait<Pipeline, PipeOptions>({
    start: ({ signal, ...body }) => transport.call('POST /v1/pipelines', { body, signal }),
    get: (id, { signal, ...query } = {}) => transport.call('GET /v1/pipelines/{id}', { params: { id }, query, signal }),
    cancel: (id, { signal } = {}) => transport.call('POST /v1/pipelines/{id}/cancel', { params: { id }, signal }),
  });

  return {
    ...runs,
    pipelines,
    run: async (options) => runs.wait((await runs.start(options)).id, options),
    pipe: async (options) => pipelines.wait((await pipelines.start(options)).id, options),
    list: ({ signal, ...query } = {}) => transport.call('GET /v1/runs', { query, signal }),
    logs: (id, { signal, ...query } = {}) =>
      transport.call('GET /v1/runs/{id}/logs', { params: { id }, query, signal }),
  };
}
