import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { processesWith, uniqueSeconds } from './support/processes.js';
import { textOf, useServer } from './support/server.js';

const server = useServer();
const stateOf = (box) => async () => (await box.refresh()).state;

test('a paused box makes no progress, and goes on when it is woken', async () => {
  const box = await server.box();
  await box.exec('while :; do date +%s%3N >>ticks; sleep 0.02; done >/dev/null 2>&1 &');
  await expect.poll(async () => (await box.files.list()).items).toHaveLength(1);
  await box.pause();
  const from = Date.now();
  await sleep(500);
  const until = Date.now();
  await box.wake();
  const ticks = async () => (await box.files.readText('ticks')).trim().split('\n').map(Number);
  await expect.poll(async () => (await ticks()).at(-1)).toBeGreaterThan(until);
  expect((await ticks()).filter((tick) => tick > from && tick < until)).toEqual([]);
});

test('cat gives back every line across five pauses, wakes and reattachments', async () => {
  const box = await server.box();
  const { id } = await box.spawn(['cat'], { stdin: true });
  let sent = '';
  for (let round = 1; round <= 5; round++) {
    await box.pause();
    await box.wake();
    await box.command(id).write(`line ${round}\n`);
    sent += `line ${round}\n`;
    await expect.poll(() => textOf(box.command(id), { follow: false })).toBe(sent);
  }
});

test('an idle box pauses, wakes for a command, and pauses again with all intact', async () => {
  const box = await server.box({ idle_timeout: 0.5, env: { KEPT: 'yes' } });
  await box.files.write('file', 'here');
  for (let round = 0; round < 2; round++) {
    await expect.poll(stateOf(box)).toBe('paused');
    expect((await box.exec('echo $KEPT $(cat file)')).stdout).toBe('yes here\n');
  }
  await expect.poll(stateOf(box)).toBe('paused');
  expect(box.info.idle_timeout).toBe(0.5);
});

test('a box is not idle while a command runs', async () => {
  const box = await server.box({ idle_timeout: 1 });
  const command = await box.spawn('sleep 3.5', { detach: true });
  const { started_at, ended_at } = await command.wait();
  const { items } = await server.client.audit.list({ subject: box.id });
  expect(items.filter(({ action, time }) => action === 'box.pause' && time > started_at && time < ended_at)).toEqual(
    [],
  );
});

test('looking at a paused box does not wake it', async () => {
  const box = await server.box();
  const { id } = await box.exec('echo logged');
  await box.pause();
  await server.json(['box', 'list']);
  await server.json(['box', 'ps', box.id]);
  expect((await server.cli(['box', 'logs', box.id, id])).stdout).toBe('logged\n');
  expect((await server.json(['box', 'get', box.id])).state).toBe('paused');
});

test('a stopped box has no process, and wakes with its files, variables and identity', async () => {
  const [box, seconds] = [await server.box({ name: 'sleeper', env: { KEPT: 'yes' } }), uniqueSeconds()];
  await box.exec('echo a >file; sudo sh -c "echo b >/etc/c; echo c >/usr/local/bin/d"');
  const command = await box.spawn(['sleep', seconds]);
  await (await box.pause()).stop();
  expect([box.state, processesWith(seconds)]).toEqual(['stopped', []]);
  expect(await command.get()).toMatchObject({ state: 'failed', reason: 'box_stopped' });
  await expect(box.pause()).rejects.toMatchObject({ code: 'wrong_state', hint: expect.stringContaining('box wake') });

  expect((await box.exec('echo $KEPT $(cat file /etc/c /usr/local/bin/d)')).stdout).toBe('yes a b c\n');
  expect(JSON.parse(await box.files.readText('/run/sandpen/identity.json'))).toMatchObject({
    box_id: box.id,
    name: 'sleeper',
  });
});

test.each(['refresh', 'pause', 'stop'] as const)('delete works after %s, and leaves no process', async (verb) => {
  const [box, seconds] = [await server.box({ name: 'reused' }), uniqueSeconds()];
  await box.exec(`sleep ${seconds} &`);
  await (await box[verb]()).delete();
  await expect(box.refresh()).rejects.toMatchObject({ code: 'not_found' });
  await expect.poll(() => processesWith(seconds)).toEqual([]);
});

test('with a quota of one, a box that is still starting can be deleted, and a new one made', async () => {
  await server.client.orgs.create({ name: 'small', max_boxes: 1 });
  const { boxes } = server.clientWith((await server.client.keys.create({ org: 'small' })).key);
  // The first may come from the pool, too quickly to be caught.
  for (let caught = false, tries = 0; !caught; tries++) {
    expect(tries).toBeLessThan(20);
    const creating = boxes.create({ name: 'early' }).catch((error) => error);
    let box: Awaited<ReturnType<typeof boxes.get>> | undefined;
    while (!box) box = await boxes.get('early').catch(() => undefined);
    await box.delete();
    caught = (await creating) instanceof Error;
    expect((await boxes.list()).items).toEqual([]);
  }
  expect((await boxes.create()).state).toBe('running');
  await expect(boxes.create()).rejects.toMatchObject({ code: 'quota_exceeded' });
});

test('racing creates respect a quota, and a name', async () => {
  await server.client.orgs.create({ name: 'racers', max_boxes: 2 });
  const { boxes } = server.clientWith((await server.client.keys.create({ org: 'racers' })).key);
  const race = async (options) => {
    const results = await Promise.all(
      Array.from({ length: 4 }, () =>
        boxes.create(options).then(
          () => 'made',
          ({ code }) => code,
        ),
      ),
    );
    return results.sort();
  };
  expect(await race({ name: 'one' })).toEqual(['already_exists', 'already_exists', 'already_exists', 'made']);
  expect(await race({})).toEqual(['made', 'quota_exceeded', 'quota_exceeded', 'quota_exceeded']);
});

test('racing changes leave a box in a state that works', async () => {
  const box = await server.box();
  const verbs = ['pause', 'wake', 'stop', 'wake', 'pause', 'stop', 'wake', 'pause'] as const;
  const outcomes = await Promise.all(
    verbs.map((verb) =>
      box[verb]().then(
        () => 'ok',
        ({ code }) => code,
      ),
    ),
  );
  expect(outcomes.filter((outcome) => outcome !== 'ok' && outcome !== 'wrong_state')).toEqual([]);
  expect((await box.exec('echo alive')).stdout).toBe('alive\n');
});

test('a box comes from the pool, which is never listed, is filled again, and gets no used box back', async () => {
  await expect.poll(async () => (await server.client.server.status()).pool.ready).toBe(1);
  expect((await server.client.boxes.list()).items).toEqual([]);
  const asked = Date.now();
  const first = await server.box({ env: { OWNER: 'first' } });
  expect(Number((await first.exec('touch mark; stat -c %.3Y /dev/pts/ptmx')).stdout) * 1000).toBeLessThan(asked);
  await first.delete();

  await expect.poll(async () => (await server.client.server.status()).pool.ready).toBe(1);
  expect((await (await server.box()).exec('ls -A; echo "[$OWNER]"')).stdout).toBe('[]\n');
});

test('a killed guest fails its own box and no other, and the files survive', async () => {
  const [box, other] = [await server.box(), await server.box()];
  await box.files.write('file', 'safe');
  const killing = box.exec('sudo kill -9 $(cat /proc/1/task/1/children); sleep 60');
  await expect(killing).rejects.toMatchObject({
    code: 'box_failed',
    message: expect.stringContaining('guest was killed'),
  });
  await expect(box.exec('true')).rejects.toMatchObject({ hint: expect.stringContaining('box wake') });
  expect((await other.exec('echo fine')).stdout).toBe('fine\n');
  expect((await (await box.wake()).exec('cat file')).stdout).toBe('safe');
});

test("a running command's output can be read while its box is paused, and after it has stopped", async () => {
  const box = await server.box();
  const [long, command] = [await box.exec('seq 100000'), await box.spawn('echo important; sleep 600')];
  await expect.poll(() => textOf(command, { follow: false })).toBe('important\n');
  await box.pause();
  expect([await textOf(command, { follow: false }), (await command.text().next()).value?.text]).toEqual([
    'important\n',
    'important\n',
  ]);
  const logs = await server.cli(['box', 'logs', box.id, long.id]);
  expect(logs).toMatchObject({ code: 5, stderr: expect.stringContaining('paused') });
  await box.stop();
  const { stdout } = await server.cli(['box', 'logs', box.id, command.id, '--json']);
  expect(JSON.parse(stdout)).toMatchObject({ stdout: 'important\n', reason: 'box_stopped', truncated: true });
  await expect(textOf(command)).rejects.toThrow('stopped');
});
