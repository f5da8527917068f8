import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import type { Sandpen } from '../src/sdk/index.js';
import { collect, textOf, useServer } from './support/server.js';

const server = useServer();
/** It holds `sessions:write` and nothing else. */
let agent: Sandpen;
let env: Record<string, string>;
beforeAll(async () => {
  const { key } = await server.client.keys.create({ scopes: ['sessions:write'] });
  agent = server.clientWith(key);
  env = { SANDPEN_API_URL: server.url, SANDPEN_API_KEY: key };
});

const cli = (...args: string[]) => server.cli(['session', ...args], { env });
const json = (...args: string[]) => server.json(['session', ...args], { env });
const typesOf = async (session) => (await collect<{ type: string }>(session.events())).map(({ type }) => type);

test('a client id finds its session and files again, until it stops', async () => {
  const first = await json('connect', '--client-id', 'again', '--cwd', '/workspace/project');
  expect(first).toMatchObject({ client_id: 'again', state: 'running', cwd: '/workspace/project', created: true });
  await cli('exec', '--', 'sh', '-c', 'pwd >note');
  expect(await json('connect', '--client-id', 'again')).toMatchObject({
    id: first.id,
    box_id: first.box_id,
    created: false,
  });
  expect((await cli('cp', ':note', '-')).stdout).toBe('/workspace/project\n');

  expect((await json('stop')).state).toBe('completed');
  await expect(server.client.boxes.get(first.box_id)).rejects.toMatchObject({ code: 'not_found' });
  expect(await json('get')).toMatchObject({ id: first.id, state: 'completed' });
  expect(await cli('exec', '--', 'true')).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(/completed.*\n.*connect/),
  });
  expect((await json('connect', '--client-id', 'again')).id).not.toBe(first.id);
  expect((await json('get', '--session', first.id)).state).toBe('completed');
});

test('racing connects with one client id give one session and one box', async () => {
  const before = (await server.client.boxes.list()).items.length;
  const sessions = await Promise.all(
    Array.from({ length: 10 }, () => agent.sessions.connect({ client_id: 'race', cwd: 'x' })),
  );
  expect(new Set(sessions.map(({ id, state }) => `${id} ${state}`)).size).toBe(1);
  expect(sessions.filter(({ info }) => info.created)).toHaveLength(1);
  expect((await server.client.boxes.list()).items).toHaveLength(before + 1);
});

test('an idle session pauses, stays so until it is resumed, and keeps its processes', async () => {
  const { id, box_id } = await json('connect', '--client-id', 'idle', '--idle-timeout', '2');
  const { stdout: pid } = await server.client.boxes.at(box_id).exec('sleep 600 >/dev/null & printf $!');
  expect(await json('wait', '--state', 'paused')).toMatchObject({ id, reason: 'It was idle for 2s.' });
  expect((await json('connect', '--client-id', 'idle')).state).toBe('paused');
  expect(await cli('exec', '--', 'true')).toMatchObject({
    code: 125,
    stderr: expect.stringContaining('session resume'),
  });
  expect((await cli('keepalive', '--timeout', '0')).code).toBe(5);
  expect((await cli('wait', '--state', 'running', '--timeout', '0.2')).code).toBe(6);

  const session = await agent.sessions.connect({ client_id: 'idle', resume_paused: true });
  expect([session.state, (await session.exec(['kill', '-0', pid])).exit_code]).toEqual(['running', 0]);
});

test('a session follows its box when that is woken, stopped or deleted', async () => {
  const session = await agent.sessions.connect({ client_id: 'follower' });
  const box = await server.client.boxes.get(session.info.box_id);
  await session.files.write('file', 'kept');
  await session.pause();
  await box.exec('true');
  expect((await session.refresh()).state).toBe('running');
  await box.stop();
  expect((await session.refresh()).info).toMatchObject({
    state: 'paused',
    reason: expect.stringContaining('files are kept'),
  });
  expect(await (await session.resume()).files.readText('file')).toBe('kept');
  await box.delete();
  expect((await session.refresh()).info).toMatchObject({ state: 'failed', reason: 'Its box was deleted.' });
  await expect(session.waitFor('running')).rejects.toMatchObject({ code: 'wrong_state' });
});

test('keepalive holds a session past its idle timeout, and then exits 0', { tags: 'slow' }, async () => {
  const { id } = await json('connect', '--client-id', 'beating', '--idle-timeout', '3');
  expect((await cli('keepalive', '--interval', '0.2', '--timeout', '4')).code).toBe(0);
  expect(await typesOf(await agent.sessions.get(id))).not.toContain('session.paused');
});

test('events are numbered without gaps, can be followed and resumed, and outlast the session', async () => {
  await json('connect', '--client-id', 'events');
  const follower = server.spawn(['session', 'events', '--follow', '--json'], { env });
  await follower.printed('session.running');
  await cli('exec', '--', 'sh', '-c', 'exit 3');
  for (const verb of ['pause', 'resume', 'stop']) await json(verb);

  const { stdout, code } = await follower.done;
  const events = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect([code, ...events.map(({ seq, type }) => `${seq} ${type}`)]).toEqual([
    0,
    '1 session.created',
    '2 session.running',
    '3 exec.started',
    '4 exec.ended',
    '5 session.paused',
    '6 session.running',
    '7 session.completed',
  ]);
  expect(events[3]).toMatchObject({ exit_code: 3, exec_id: events[2].exec_id });
  expect(JSON.parse((await cli('events', '--after', '6', '--json')).stdout)).toEqual(events[6]);
});

test.each([
  ['stop', 'completed', 'ready\ntidied\n', 0],
  ['cancel', 'cancelled', 'ready\n', 137],
] as const)('%s ends as %s, and the output can be read afterwards', async (verb, state, output, exit_code) => {
  const session = await agent.sessions.connect({ client_id: verb });
  const command = await session.spawn("trap 'sleep 0.3; echo tidied; exit 0' TERM; echo ready; sleep 60 & wait");
  await expect.poll(() => textOf(command, { follow: false })).toBe('ready\n');
  await session.pause();
  expect((await session[verb]()).state).toBe(state);
  expect([await textOf(command), (await command.get()).exit_code]).toEqual([output, exit_code]);
  expect((await session[verb]()).state).toBe(state);
  await expect(session.resume()).rejects.toThrow(state);
});

test('stop kills what outstays the grace time, and cancel cuts that short', async () => {
  for (const grace of [0.3, 600]) {
    const session = await agent.sessions.connect({ client_id: 'stubborn' });
    const command = await session.spawn("trap 'echo no' TERM; echo ready; while :; do sleep 1 & wait; done");
    await expect.poll(() => textOf(command, { follow: false })).toBe('ready\n');
    const stopping = session.stop({ grace });
    await expect.poll(() => textOf(command, { follow: false })).toContain('no');
    if (grace > 1) await session.cancel();
    expect([(await stopping).state, (await command.get()).exit_code]).toEqual([
      grace > 1 ? 'cancelled' : 'completed',
      137,
    ]);
  }
});

test('with --keep, the box and what was uploaded outlive the session', async () => {
  mkdirSync(join(server.folder, 'project'));
  writeFileSync(join(server.folder, 'project/file'), 'uploaded');
  const { box_id } = await json('connect', '--client-id', 'keeper', '--keep', '--upload', 'project');
  await json('stop');
  expect((await server.client.boxes.at(box_id).exec('cat file')).stdout).toBe('uploaded');
});

test('racing commands cannot overspend --max-execs, and one that never started costs nothing', async () => {
  const session = await agent.sessions.connect({ client_id: 'thrifty', max_execs: 3 });
  await expect(session.exec('true', { cwd: '/nowhere' })).rejects.toThrow('not a folder');
  const outcomes = await Promise.all(
    Array.from({ length: 6 }, () =>
      session.exec('echo >>ran').then(
        () => 'ran',
        ({ code }) => code,
      ),
    ),
  );
  expect(outcomes.sort()).toEqual([...Array(3).fill('budget_exhausted'), ...Array(3).fill('ran')]);
  expect(await session.files.readText('ran')).toBe('\n\n\n');
});

test('--max-duration fails the session, and ends its command', async () => {
  const session = await agent.sessions.connect({ client_id: 'brief', max_duration: 3 });
  expect((await session.exec('sleep 600')).exit_code).toBe(137);
  expect((await session.waitFor('failed')).info.reason).toContain('--max-duration');
});

test('a cwd that cannot be made fails the connect, and leaves the client id free', async () => {
  await expect(agent.sessions.connect({ client_id: 'bad', cwd: '/etc/passwd', keep: true })).rejects.toThrow(
    '/etc/passwd',
  );
  expect((await agent.sessions.connect({ client_id: 'bad' })).info).toMatchObject({ created: true, state: 'running' });
});

test('stdin that meets a paused session waits for the resume', async () => {
  await json('connect', '--client-id', 'typist');
  const client = server.spawn(['session', 'exec', '-i', '--', 'cat'], { env, input: 'open' });
  client.child.stdin.write('one ');
  await client.printed('one');
  await json('pause');
  client.child.stdin.end('two');
  await expect.poll(() => client.text('stderr')).toContain('session resume');
  await json('resume');
  expect(await client.done).toMatchObject({ code: 0, stdout: 'one two' });
});

test('--upload is repeated until a command has run, and then never overwrites its work', async () => {
  mkdirSync(join(server.folder, 'again'));
  writeFileSync(join(server.folder, 'again/file'), 'uploaded');
  const session = await agent.sessions.connect({ client_id: 'cut-short' });
  await json('connect', '--client-id', 'cut-short', '--upload', 'again');
  await session.exec('echo " and edited" >>file');
  await json('connect', '--client-id', 'cut-short', '--upload', 'again');
  expect(await session.files.readText('file')).toBe('uploaded and edited\n');
});
