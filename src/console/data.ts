import {
  type Query,
  QueryCache,
  QueryClient,
  type QueryKey,
  type UseQueryResult,
  useQuery,
} from '@tanstack/react-query';
import { useEffect } from 'react';
import { hasCode, SandpenError } from '../api/errors.js';
import { covers, type Scope } from '../api/scopes.js';
import { Sandpen } from '../sdk/client.js';
import { sleep } from '../sdk/sleep.js';
import { Transport } from '../sdk/transport.js';
import { openDrafts } from './drafts.js';
import { followEvents, type News } from './events.js';
import { followsEvents, isOutdatedBy } from './follows.js';

export const TOKEN = 'sandpen.token';

/** A request is signed in only with both this token and a cookie, which the browser adds. */
export const token = {
  read: () => localStorage.getItem(TOKEN) ?? undefined,
  keep: (text: string) => localStorage.setItem(TOKEN, text),
  forget: () => localStorage.removeItem(TOKEN),
};

const connection = { profile: undefined, locate: async () => ({ url: location.origin, key: token.read() }) };

/** This client retries across a restart of the server. */
export const client = new Sandpen({ connection });
/** For the routes whose SDK methods read local paths, which a browser does not have. */
export const transport = new Transport(connection);
/** This client never retries, for callers that must notice an unreachable server. */
export const noRetryClient = new Sandpen({ connection, reconnect_timeout: 0 });

const RETRY_MS = 2000;
const RELOAD_GAP_MS = 500;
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
  /** For a gauge, which changes with no event: the milliseconds between loads. */
  every?: number | false;
  enabled?: boolean;
  /** Keep it current while the tab is hidden. */
  inBackground?: boolean;
}

/** Data that is loaded again after each action, and after the events that `follows.ts` lists for its key. */
export function useLive<Data>(
  key: QueryKey,
  load: (options: { signal: AbortSignal }) => Promise<Data>,
  { every = false, enabled, inBackground }: Polling = {},
): UseQueryResult<Data> {
  return useQuery({
    queryKey: key,
    async queryFn({ signal }) {
      await held;
      signal.throwIfAborted();
      return load({ signal });
    },
    enabled,
    meta: { inBackground },
    refetchInterval({ state: { error } }) {
      if (hasCode(error, 'not_found', 'forbidden', 'unauthorized')) return false;
      // No event would come to mend a load that failed.
      return every || (error !== null && followsEvents(key[0]) && RETRY_MS);
    },
    refetchIntervalInBackground: inBackground,
    refetchOnWindowFocus: ({ state }) => every !== false || (state.isInvalidated && followsEvents(key[0])),
    refetchOnReconnect: false,
  });
}

/** The queries that are being loaded again, and whether each has been outdated once more since. */
const reloading = new Map<Query, boolean>();

/** A burst of events costs one load now and one later. A load is never cut short, so a slow one still ends. */
async function reload(query: Query): Promise<void> {
  const isUnderWay = reloading.has(query);
  reloading.set(query, true);
  if (isUnderWay) return;
  while (reloading.get(query)) {
    // Race: a load that began before the event may not show it.
    if (query.state.fetchStatus === 'fetching') await query.promise?.catch(() => {});
    await held;
    reloading.set(query, false);
    const refetchType = document.hidden && !query.meta?.inBackground ? 'none' : 'active';
    await queries.invalidateQueries({ queryKey: query.queryKey, exact: true, refetchType });
    await sleep(RELOAD_GAP_MS);
  }
  reloading.delete(query);
}

function isOutdated(name: unknown, news: News): boolean {
  if (news.is === 'events') return news.events.some((event) => isOutdatedBy(name, event));
  // The identity's own request tells whether the server is away, or the sign-in has ended.
  return news.is === 'broken' ? name === IDENTITY : followsEvents(name);
}

/** Keeps all data current, for as long as the component that calls it is shown. */
export function useEvents(): void {
  function hear(news: News): void {
    for (const query of queries.getQueryCache().getAll()) if (isOutdated(query.queryKey[0], news)) reload(query);
  }
  useEffect(() => followEvents(new Transport(connection, 0), hear), []);
}

async function introspect(): ReturnType<typeof noRetryClient.auth.introspect> {
  const signedIn = token.read();
  if (!signedIn) throw new SandpenError('unauthorized', 'Nobody has signed in.');
  const identity = await noRetryClient.auth.introspect();
  await openDrafts(signedIn);
  // Race: another tab may have signed in meanwhile, which does not restart a first load.
  return token.read() === signedIn ? identity : introspect();
}

/** Who is signed in. Its failure is also how the console learns that the server is away. */
export const useIdentity = () => useLive([IDENTITY], introspect, { inBackground: true });

export function useCan(): (scope: Scope | undefined) => boolean {
  const { data } = useQuery({ queryKey: [IDENTITY], queryFn: introspect, enabled: false });
  return (scope) => !scope || covers(data?.scopes ?? [], scope);
}

export const useSummary = (polling?: Polling) => useLive(['summary'], () => client.server.summary(), polling);
