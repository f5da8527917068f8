import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { findHome } from '../src/api/home.js';
import { readSettings } from '../src/cli/settings.js';
import { createEnding } from '../src/server/features/sessions/ending.js';
import { openDatabase } from '../src/server/platform/database/database.js';
import { AsyncEvent } from '../src/server/platform/events.js';
import { createPlatform } from '../src/server/platform/index.js';
import type { BoxParts } from '../src/server/sandbox/boxes/context.js';
import { createBoxes } from '../src/server/sandbox/boxes/index.js';
import { createExecs } from '../src/server/sandbox/execs/index.js';
import { createDatabase, startPostgres } from '../test/support/postgres.js';
import { compare, timed } from './measure.js';
import { addRecords, bringToLife, idAt } from './records.js';
import { type Row, timesAsLong } from './rows.js';
import { NO_POOL, type Server, startServer } from './server.js';

const SIZES = [
  { boxes: 1000, events: 10_000 },
  { boxes: 10_000, events: 1_000_000 },
];

/** How often each is tried. */
const ROUNDS = {
  'get a box': 200,
  'list 100 boxes': 100,
  'list the failed boxes': 100,
  "a session's last 100 events": 100,
  "a box's audit trail": 100,
  'create a real box, with no pool': 10,
  'a pass over the deadlines': 100,
  'a pass that checks every box': 10,
  'a pass that looks for commands to adopt': 10,
  'a pass with every box held awake': 10,
  'the same, when every hold is due a write': 5,
};

type Trials = Partial<Record<keyof typeof ROUNDS, () => Promise<number>>>;

/** One database of one size. First a real server answers from it, and then the timers run on it in this process. */
async function prepare(home: string, url: string | undefined, { boxes, events }: (typeof SIZES)[number]) {
  const server = await startServer(home, { ...NO_POOL, ...(url && { SANDPEN_DATABASE_URL: url }) });
  await (await server.client.boxes.create()).delete();
  await server[Symbol.asyncDispose]();
  const db = await openDatabase(url ? { url } : { file: join(home, 'store/sandpen.db') }, console.error);
  await addRecords(db, boxes, events);
  return { home, db, env: server.env, boxes, events };
}

type Prepared = Awaited<ReturnType<typeof prepare>>;

function requests({ client, url, settle }: Server, { home, boxes, events }: Prepared): Trials {
  const headers = { authorization: `Bearer ${readFileSync(join(home, 'owner.key'), 'utf8').trim()}` };
  const get = (path: string) => () =>
    timed(async () => {
      const reply = await fetch(`${url}/v1/${path}`, { headers });
      const text = await reply.text();
      if (!reply.ok) throw new Error(text);
    });
  return {
    'get a box': get(`boxes/${idAt('b', boxes / 2)}`),
    'list 100 boxes': get('boxes?limit=100'),
    'list the failed boxes': get('boxes?state=failed'),
    "a session's last 100 events": get(`sessions/${idAt('s', 1)}/events?after=${events - 100}`),
    "a box's audit trail": get(`audit?subject=${idAt('b', 1)}`),
    async 'create a real box, with no pool'() {
      const began = performance.now();
      const box = await client.boxes.create();
      const ms = performance.now() - began;
      await box.delete();
      await settle();
      return ms;
    },
  };
}

/** No machine here holds this many boxes, so a driver that finds them all alive stands in. The rest is the server's own. */
async function passes({ home, db, boxes: count }: Prepared, signal: AbortSignal): Promise<Trials> {
  const serverId = 'bench';
  await bringToLife(db, serverId);
  const clock = { ms: Date.now(), now: () => clock.ms };
  const settings = readSettings(findHome({ SANDPEN_HOME: home }));
  const base = createPlatform({ db, clock, log: pino({ level: 'error' }), settings, serverId, ports: [], signal });
  const sizing = { startsAtOnce: 1, refillsAtOnce: 1, usualCpus: 1, maxCpus: 1 };
  const driver = { runtime: { isAlive: async (_: string) => true }, host: { sizing } };
  const parts = { driver, vault: { changed: new AsyncEvent() }, images: { removing: new AsyncEvent() } } as BoxParts;
  const [idle, busy] = [createBoxes(base, parts), createBoxes(base, parts)];
  for (let number = 1; number <= count; number++) busy.hold(idAt('b', number));
  const execs = createExecs(base, idle);
  const sessions = createEnding(base, idle, execs);
  return {
    'a pass over the deadlines': () => timed(() => idle.reconciler.enforceDeadlines().then(sessions.sweep)),
    'a pass that checks every box': () => timed(() => idle.reconciler.findDeaths('failed')),
    'a pass that looks for commands to adopt': () => timed(execs.adopt),
    'a pass with every box held awake': () => timed(() => busy.renew()),
    'the same, when every hold is due a write'() {
      clock.ms += 10_000;
      return timed(() => busy.renew());
    },
  };
}

async function* measure(database: string, [small = {}, large = {}]: Trials[]): AsyncGenerator<Row> {
  for (const work of Object.keys(ROUNDS) as (keyof typeof ROUNDS)[]) {
    const [few, many] = [small[work], large[work]];
    if (few && many) yield timesAsLong(`${database}: ${work}`, 'With 1,000,', await compare(ROUNDS[work], many, few));
  }
}

async function* measureRequests(database: string, [small, large]: Prepared[]): AsyncGenerator<Row> {
  if (!small || !large) return;
  await using few = await startServer(small.home, small.env);
  await using many = await startServer(large.home, large.env);
  yield* measure(database, [requests(few, small), requests(many, large)]);
}

async function* benchDatabase(name: string, folder: string, newUrl?: () => Promise<string>): AsyncGenerator<Row> {
  const [all, stopping] = [[] as Prepared[], new AbortController()];
  try {
    for (const size of SIZES) all.push(await prepare(join(folder, `${name}-${size.boxes}`), await newUrl?.(), size));
    yield* measureRequests(name, all);
    yield* measure(name, await Promise.all(all.map((each) => passes(each, stopping.signal))));
  } finally {
    stopping.abort();
    await Promise.allSettled(all.map(({ db }) => db.destroy()));
  }
}

export async function* benchScale(folder: string): AsyncGenerator<Row> {
  yield* benchDatabase('SQLite', folder);
  const postgres = startPostgres({ durable: true });
  try {
    yield* benchDatabase('PostgreSQL', folder, () => createDatabase(postgres.folder));
  } finally {
    postgres.stop();
  }
}
