import { sql } from 'kysely';
import type { Core } from '../core.js';
import { inBackground, pause } from '../util/async.js';

const CHANNEL = 'sandpen';
/** PostgreSQL takes a payload of up to 8,000 bytes, and a topic has fewer than 100. */
const TOPICS_PER_MESSAGE = 64;
const RECONNECT_MS = 1000;
/** A connection that died without a word would deliver nothing, so it is asked this often whether it lives. */
const PING_MS = 5000;
const SILENCE_MS = 5000;

interface Receiver {
  onTopic(topic: string): void;
  /** Messages from other servers arrive only while this is true. */
  onListening(isListening: boolean): void;
}

/** Carries topics between the servers of one PostgreSQL database, with LISTEN and NOTIFY. Returns how to send one. */
export function relayTopics(core: Core, url: string, receiver: Receiver): (topic: string) => void {
  const { db, serverId, signal, log } = core;
  const unsent = new Set<string>();

  /** A topic may announce a revocation, so each is sent again until the database has taken it. */
  async function flush(): Promise<void> {
    const topics = [...unsent];
    unsent.clear();
    while (topics.length > 0) {
      const payload = [serverId, ...topics.slice(0, TOPICS_PER_MESSAGE)].join('\n');
      await sql`select pg_notify(${CHANNEL}, ${payload})`.execute(db).then(
        () => topics.splice(0, TOPICS_PER_MESSAGE),
        () => pause(RECONNECT_MS, signal),
      );
    }
  }

  /** Returns at once behind a pooler. Otherwise it throws when the connection breaks, or the server stops. */
  async function listen(): Promise<void> {
    const { Client } = (await import('pg')).default;
    const client = new Client({
      connectionString: url,
      connectionTimeoutMillis: SILENCE_MS,
      query_timeout: SILENCE_MS,
    });
    const broken = new AbortController();
    client.on('error', (error) => broken.abort(error));
    client.on('notification', ({ payload = '' }) => {
      const [sender, ...topics] = payload.split('\n');
      if (sender !== serverId) for (const topic of topics) receiver.onTopic(topic);
    });
    const stop = () => broken.abort(signal.reason);
    signal.addEventListener('abort', stop);
    try {
      await client.connect();
      // A pooler makes up the process id that it announces. LISTEN there would hold for a session that is not ours.
      const { rows } = await client.query<{ pid: number }>('select pg_backend_pid() as pid');
      if (rows[0]?.pid !== (client as unknown as { processID: number }).processID) return;
      await client.query(`listen ${CHANNEL}`);
      receiver.onListening(true);
      for (;;) {
        signal.throwIfAborted();
        await pause(PING_MS, broken.signal);
        await client.query('select 1');
      }
    } finally {
      signal.removeEventListener('abort', stop);
      receiver.onListening(false);
      client.connection.stream.destroy();
    }
  }

  async function keepListening(): Promise<void> {
    for (;;) {
      try {
        await listen();
        return log.info('the database is behind a pooler, so this server polls for what the others do');
      } catch (err) {
        log.debug({ err }, 'listening to the database will start again');
        await pause(RECONNECT_MS, signal);
      }
    }
  }

  inBackground(core, 'listening to the database', keepListening());
  return (topic) => {
    if (unsent.size === 0) setImmediate(() => inBackground(core, 'notifying other servers', flush()));
    unsent.add(topic);
  };
}
