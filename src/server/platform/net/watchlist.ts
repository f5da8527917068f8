import type { SandpenError } from '../../../api/errors.js';
import type { Platform } from '../index.js';
import { SERVERS_TOPIC } from '../jobs.js';
import { inBackground } from '../util/async.js';

/** A change can race with a connection's admission, so a first check follows. Most requests are over by then, and cost none. */
const FIRST_CHECK_MS = 100;
const RETRY_MS = 500;

interface Connection {
  end(reason: SandpenError): void;
}

interface Rule<Kind> {
  name: string;
  /** The topics of every write that could change the verdict. */
  topics(subject: string): string[];
  /** Returns an error to end all of the connections, or a time at which to check again even if nothing changes. */
  check(subject: string, connections: Kind[]): Promise<SandpenError | number | null | undefined>;
}

/**
 * Ends open connections when what admitted them changes, on whichever server that happens. They are grouped by that
 * subject, such as a key or a box, so one read serves all of a subject's connections.
 */
export interface Watchlist<Kind extends Connection = Connection> {
  /** Returns how to stop watching. */
  watch(subject: string, connection: Kind): () => void;
  count(subject: string): number;
  /** For the request that made a change, so that this server's connections have ended before it replies. */
  recheck(subjects?: string[]): Promise<void>;
}

export function createWatchlist<Kind extends Connection = Connection>(
  platform: Pick<Platform, 'clock' | 'log' | 'notifier' | 'signal'>,
  rule: Rule<Kind>,
): Watchlist<Kind> {
  const { clock, notifier } = platform;
  const groups = new Map<string, { open: Set<Kind>; stop(): void }>();

  function remove(subject: string, connection: Kind): boolean {
    const group = groups.get(subject);
    if (!group?.open.delete(connection)) return false;
    if (group.open.size > 0) return true;
    groups.delete(subject);
    group.stop();
    return true;
  }

  /** Returns when the next check is due. */
  async function check(subject: string): Promise<number> {
    // A connection that is admitted during the read may have seen a later state, so it waits for the next check.
    const connections = [...(groups.get(subject)?.open ?? [])];
    if (connections.length === 0) return Infinity;
    const verdict = await rule.check(subject, connections);
    if (!(verdict instanceof Error)) return verdict ?? Infinity;
    for (const connection of connections) if (remove(subject, connection)) connection.end(verdict);
    return clock.now();
  }

  /** Rejects once the subject has no connection left. */
  async function follow(subject: string, emptied: AbortSignal): Promise<void> {
    // A server may die between a write and its notification.
    using changes = notifier.subscribe([...rule.topics(subject), SERVERS_TOPIC], emptied);
    while (!platform.signal.aborted) {
      const checking = check(subject);
      await inBackground(platform, rule.name, checking);
      const dueAt = await checking.catch(() => clock.now() + RETRY_MS);
      await changes.wait(dueAt - clock.now());
    }
  }

  /** Returns how to stop following. */
  function followSoon(subject: string): () => void {
    let emptied: AbortController | undefined;
    const timer = setTimeout(() => {
      emptied = new AbortController();
      follow(subject, emptied.signal).catch(() => {});
    }, FIRST_CHECK_MS);
    return () => (emptied ? emptied.abort(null) : clearTimeout(timer));
  }

  return {
    watch(subject, connection) {
      let group = groups.get(subject);
      if (!group) {
        group = { open: new Set(), stop: followSoon(subject) };
        groups.set(subject, group);
      }
      group.open.add(connection);
      return () => remove(subject, connection);
    },
    count: (subject) => groups.get(subject)?.open.size ?? 0,
    async recheck(subjects = [...groups.keys()]) {
      for (const subject of subjects) await check(subject);
    },
  };
}
