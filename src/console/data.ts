import { QueryCache, QueryClient, type QueryKey, type UseQueryResult, useQuery } from '@tanstack/react-query';
import { hasCode, SandpenError } from '../api/errors.js';
import { covers, type Scope } from '../api/scopes.js';
import { Sandpen } from '../sdk/client.js';
import { sleep } from '../sdk/sleep.js';

const TOKEN = 'sandpen.token';

/** A request is signed in only with both this token and a cookie, which the browser adds. */
export const token = {
  read: () => localStorage.getItem(TOKEN) ?? undefined,
  keep: (text: string) => localStorage.setItem(TOKEN, text),
  forget: () => localStorage.removeItem(TOKEN),
};

const connection = { profile: undefined, locate: async () => ({ url: location.origin, key: token.read() }) };

/** This client retries across a restart of the server. */
export const client = new Sandpen({ connection });
/** This client never retries, for callers that must notice an unreachable server. */
export const noRetryClient = new Sandpen({ connection, reconnect_timeout: 0 });

const EVERY_MS = 2000;
const IDENTITY = 'identity';

export const queries: QueryClient = new QueryClient({
  // The SDK does the retrying, and a server on this machine needs no network.
  defaultOptions: { queries: { retry: false, networkMode: 'always' }, mutations: { networkMode: 'always' } },
  queryCache: new QueryCache({
    onError(error, { queryKey }) {
      if (hasCode(error, 'unauthorized') && queryKey[0] !== IDENTITY)
        queries.invalidateQueries({ queryKey: [IDENTITY] });
    },
  }),
});

let held: Promise<unknown> = Promise.resolve();

/** Suspends polling during the work. A view would otherwise race with a deletion, and report its subject as missing. */
export async function withoutPolling<Result>(work: () => Promise<Result>): Promise<Result> {
  const done = queries.cancelQueries().then(work);
  held = done.catch(() => {}).then(() => sleep(0));
  return await done;
}

export interface Polling {
  /** Milliseconds between loads. With false it loads once, and again after each action. */
  every?: number | false;
  enabled?: boolean;
  /** Go on while the tab is hidden. */
  inBackground?: boolean;
}

/**
 * Data that keeps itself current. It polls, because a browser has only six connections to a server for all its tabs,
 * and a few open streams would leave none.
 */
export function useLive<Data>(
  key: QueryKey,
  load: (options: { signal: AbortSignal }) => Promise<Data>,
  { every = EVERY_MS, enabled, inBackground }: Polling = {},
): UseQueryResult<Data> {
  return useQuery({
    queryKey: key,
    async queryFn({ signal }) {
      await held;
      signal.throwIfAborted();
      return load({ signal });
    },
    enabled,
    refetchInterval: ({ state }) => !hasCode(state.error, 'not_found', 'forbidden', 'unauthorized') && every,
    refetchIntervalInBackground: inBackground,
    refetchOnWindowFocus: every !== false,
    refetchOnReconnect: every !== false,
  });
}

async function introspect() {
  if (!token.read()) throw new SandpenError('unauthorized', 'Nobody has signed in.');
  return noRetryClient.auth.introspect();
}

/** Who is signed in. Its failure is also how the console learns that the server is away. */
export const useIdentity = () => useLive([IDENTITY], introspect, { every: 3000 });

export function useCan(): (scope: Scope | undefined) => boolean {
  const { data } = useQuery({ queryKey: [IDENTITY], queryFn: introspect, enabled: false });
  return (scope) => !scope || covers(data?.scopes ?? [], scope);
}

export const useSummary = () => useLive(['summary'], () => client.server.summary());
