import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { balance, idOf, query, replicas, startReplicas } from '../support/replicas.js';
import { collect, lines } from '../support/server.js';
import { skillsOn } from '../support/skills.js';

/** A skill that counts its starts, and waits for the test's word. */
async function startRun(server) {
  const skills = skillsOn(server);
  await skills.add('gated', {
    entry: "sh -c 'echo >>/tmp/starts; until [ -e /tmp/go ]; do sleep 0.1; done; wc -l </tmp/starts'",
  });
  const { id } = (await server.http('POST', '/v1/runs', { body: { skill: 'gated', input_key: await skills.put() } }))
    .body;
  const started = () => query(server, 'select runs.* from runs join execs on execs.id = exec_id');
  await expect.poll(started).toHaveLength(1);
  const [{ box_id, lease_owner }] = await started();
  return {
    lease_owner,
    async finishOn(other) {
      await (await other.client.boxes.get(box_id)).files.write('/tmp/go', '');
      const run = (await other.http('GET', `/v1/runs/${id}?wait=60`)).body;
      expect(run).toMatchObject({ state: 'completed', error: null });
      expect(await other.client.storage.readText(run.output_key)).toBe('1\n');
      expect([(await other.client.storage.list()).items.length, (await other.client.boxes.list()).items]).toEqual([
        2,
        [],
      ]);
    },
  };
}

const holderFirst = (servers, { lease_owner }) => (idOf(servers[0]) === lease_owner ? servers : servers.toReversed());

test('when a server is killed, its clients get every byte once from another, both ways', async () => {
  const [a, b] = await startReplicas();
  const { env } = await balance([a, b]);
  const client = a.spawn(['run', '-i', '--', 'sh', '-c', 'cat; exit 23'], { env, input: 'open' });
  const all = lines(200_000);
  client.child.stdin.write(all.slice(0, 600_000));
  await client.printed('\n1000\n');
  await a.kill();
  client.child.stdin.end(all.slice(600_000));
  const { stdout, stderr, code } = await client.done;
  expect([stdout.length, stdout === all, stderr, code]).toEqual([all.length, true, '', 23]);
});

test('a download goes on from where its server was killed', { tags: 'full' }, async () => {
  const [a, b] = await startReplicas();
  const [{ client }, bytes, chunks] = [await balance([a, b]), randomBytes(60e6), []];
  const { key } = await client.storage.put('large', bytes);
  for await (const chunk of await client.storage.stream(key)) if (chunks.push(chunk) === 1) await a.kill();
  expect(Buffer.concat(chunks).equals(bytes)).toBe(true);
  expect((await b.http('GET', '/metrics')).text).toContain('/content');
});

test("a session's follower gets each event once, from the server that is killed and then from another", async () => {
  const [a, b] = await startReplicas();
  const { client } = await balance([a, b]);
  const session = await client.sessions.connect({ client_id: 'followed' });
  const seen = [];
  for await (const event of session.events({ follow: true })) {
    if (seen.push(event) > 1) continue;
    await a.kill();
    await session.exec('true');
    await session.stop();
  }
  expect(seen.map(({ type }) => type)).toContain('exec.ended');
  expect(seen).toEqual(await collect(session.events()));
});

test('the run of a server that is killed finishes once', { tags: 'full' }, async () => {
  const servers = await startReplicas();
  const run = await startRun(servers[0]);
  const [holder, other] = holderFirst(servers, run);
  await holder.kill();
  await run.finishOn(other);
});

test('a server that stalls past its lease leaves the run to the one that took it over', { tags: 'full' }, async () => {
  const servers = await startReplicas();
  const run = await startRun(servers[0]);
  const [holder, other] = holderFirst(servers, run);
  process.kill(holder.pid, 'SIGSTOP');
  onTestFinished(() => void process.kill(holder.pid, 'SIGCONT'));
  await expect.poll(() => query(other, 'select lease_owner from runs')).toEqual([{ lease_owner: idOf(other) }]);
  process.kill(holder.pid, 'SIGCONT');
  await expect
    .poll(() => query(other, 'select id from servers where alive_until > extract(epoch from now()) * 1000'))
    .toHaveLength(2);
  await run.finishOn(holder);
});

test('a server that stops hands its run over', async () => {
  const servers = await startReplicas();
  const run = await startRun(servers[0]);
  const [holder, other] = holderFirst(servers, run);
  await holder.kill('SIGTERM');
  const left = `select id from runs where lease_owner = '${idOf(holder)}' and lease_until > 0`;
  expect([await query(other, left), await query(other, 'select id from servers')]).toEqual([[], [{ id: idOf(other) }]]);
  await run.finishOn(other);
});

test("another server finishes a killed one's creates, keeps its busy boxes awake, and stores their ends", {
  tags: 'full',
}, async () => {
  const [a, b] = await startReplicas();
  const busy = await a.client.boxes.create({ idle_timeout: 1 });
  const command = await busy.spawn('sleep 6; exit 7', { detach: true });
  const { client } = await balance([a, b]);
  const creating = Promise.all(Array.from({ length: 4 }, () => client.boxes.create()));
  await expect.poll(async () => (await b.client.boxes.list()).items.length, { interval: 5 }).toBe(5);
  await a.kill();

  for (const box of await creating) expect((await box.exec('echo up')).stdout).toBe('up\n');
  expect(b.instances).toHaveLength(5);
  const ended = () => query(b, `select exit_code from execs where id = '${command.id}'`);
  await expect.poll(ended).toEqual([{ exit_code: 7 }]);
  const early = `select * from audit where action = 'box.pause' and time < (select ended_at from execs where id = '${command.id}')`;
  expect(await query(b, early)).toEqual([]);
  await expect.poll(async () => (await b.http('GET', `/v1/boxes/${busy.id}`)).body.state).toBe('paused');
});

test("any server takes from the pool, and a killed server's share is cleared", { tags: 'full' }, async () => {
  const [a, b] = await replicas();
  await a.start(['--pool-size', '2']);
  await b.start(['--pool-size', '1']);
  const pooled = async () =>
    (await query(b, 'select instance_id from pool where ready = 1')).map((row) => row.instance_id);
  await expect.poll(pooled).toHaveLength(3);
  const before = await pooled();
  await Promise.all([a, b, b].map(({ client }) => client.boxes.create()));
  expect((await query(b, 'select instance_id from boxes')).map((row) => row.instance_id).sort()).toEqual(before.sort());
  await expect.poll(pooled).toHaveLength(3);
  await a.kill();
  await expect.poll(() => b.instances).toHaveLength(4);
});

test('a throwaway box outlasts its server for as long as its client tries to come back, and goes once it leaves', {
  tags: 'full',
}, async () => {
  const [a, b] = await startReplicas();
  const { id } = (await a.http('POST', '/v1/boxes', { body: { throwaway: true } })).body;
  const leaving = new AbortController();
  async function tether({ url, key }) {
    const options = { headers: { authorization: `Bearer ${key}` }, signal: leaving.signal };
    const reader = (await fetch(`${url}/v1/boxes/${id}/tether`, options)).body.getReader();
    await reader.read();
  }
  await tether(a);
  await a.kill();
  // Longer than the wait for a client that was seen to leave.
  await sleep(12_000);
  expect((await b.http('GET', `/v1/boxes/${id}`)).body.state).toBe('running');
  await tether(b);
  leaving.abort();
  await expect.poll(async () => (await b.client.boxes.list()).items).toEqual([]);
});

test('a server outlives the loss of all its connections to the database', async () => {
  const [a] = await replicas(1);
  await a.start(['--pool-size', '0']);
  const box = await a.client.boxes.create();
  const cut =
    'select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()';
  const load = Array.from({ length: 60 }, (_, at) => sleep(at * 10).then(() => box.exec('true').catch(() => {})));
  for (let round = 0; round < 10; round++) await query(a, cut);
  await Promise.all(load);
  expect((await box.exec('echo up')).stdout).toBe('up\n');
  // Its log rightly holds errors, which a new start leaves behind.
  await a.kill('SIGTERM');
});
