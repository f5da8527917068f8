import { expect, test } from 'vitest';
import { KiB, LIMITS, MiB } from '../../src/api/limits.js';
import type { Box } from '../../src/sdk/index.js';
import { peakMemory } from '../support/processes.js';
import { textOf, useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';

const MAX_UPLOAD = MiB;
const server = useServer(['--max-upload', `${MAX_UPLOAD}`], { NODE_OPTIONS: '--max-old-space-size=400' });
const { add, put, run } = skillsOn(server);

const x = (length: number) => 'x'.repeat(length);
const many = <Item>(count: number, make: (index: number) => Item) => Array.from({ length: count }, (_, at) => make(at));
const named = (count: number, value = '') => Object.fromEntries(many(count, (at) => [`N${at}`, value]));
/** Eight names and values that take `bytes`, where each pair costs `overhead` beyond its value. */
const totalling = (bytes: number, overhead: number) => {
  const each = Math.floor(bytes / 8);
  return { ...named(8, x(each - overhead)), N0: x(bytes - 7 * each - overhead) };
};
const succeeds = async (result: Promise<{ exit_code: number }>) => expect(await result).toMatchObject({ exit_code: 0 });
/** A box with these settings can run a command. */
const works = async (settings: object) => succeeds((await server.box(settings)).exec(['true']));

async function post(box: Box, body: string) {
  const reply = await server.http('POST', `/v1/boxes/${box.id}/exec`, { body });
  if (reply.status !== 200) throw Object.assign(new Error(reply.body.error.message), reply.body.error);
}

async function* inTwo(bytes: number) {
  yield* [Buffer.alloc(bytes - 1), Buffer.alloc(1)];
}

const ATTEMPTS: [what: string, limit: number, attempt: (size: number, box: Box) => Promise<unknown>][] = [
  ['bytes in a body', LIMITS.bodyBytes, (size, box) => post(box, '{"command":"true"}'.padEnd(size))],
  ['characters in a name', LIMITS.nameLength, (size) => works({ name: x(size) })],
  [
    'bytes in a client id',
    LIMITS.clientIdLength,
    async (size) => (await server.client.sessions.connect({ client_id: `${'é'.repeat(99)}${x(size - 198)}` })).cancel(),
  ],
  [
    'bytes in a path',
    LIMITS.pathBytes,
    async (size, box) => {
      const path = `/tmp${`/${x(250)}`.repeat(16)}/`.padEnd(size, 'f');
      await box.files.write(path, 'deep');
      expect(await box.files.readText(path)).toBe('deep');
      expect((await box.files.stat(path)).size).toBe(4);
    },
  ],
  [
    'bytes in a path that must be escaped',
    LIMITS.pathBytes,
    async (size, box) => {
      const path = `/tmp${`/${'é'.repeat(127)}`.repeat(16)}/${x(size - 4085)}`;
      await box.files.mkdir(path);
      expect((await box.files.list(path)).items).toEqual([]);
    },
  ],
  ['bytes in an argument', LIMITS.argumentBytes, (size, box) => succeeds(box.exec(['true', x(size)]))],
  ['bytes in a shell line', LIMITS.argumentBytes, (size, box) => succeeds(box.exec('true'.padEnd(size)))],
  ['bytes in a variable', LIMITS.argumentBytes, (size) => works({ env: { A: x(size - 2) } })],
  ['arguments', LIMITS.arguments, (size, box) => succeeds(box.exec(many(size, () => 'true')))],
  ['variables of a box', LIMITS.variables, (size) => works({ env: named(size) })],
  ['variables of a command', LIMITS.variables, (size, box) => succeeds(box.exec('true', { env: named(size) }))],
  [
    'bytes of variables, for a box and its command each',
    LIMITS.environmentBytes,
    async (size) => {
      const env = totalling(size, 3);
      const others = Object.fromEntries(Object.entries(env).map(([name, value]) => [name.toLowerCase(), value]));
      await succeeds((await server.box({ env })).exec('true', { env: others }));
    },
  ],
  ['labels', LIMITS.labels, (size) => works({ labels: named(size) })],
  ['bytes of labels', LIMITS.labelBytes, (size) => works({ labels: totalling(size, 2) })],
  ['rules', LIMITS.hostRules, (size) => works({ allow: many(size, (at) => `h${at}.example.com`) })],
  [
    'bytes in a secret',
    LIMITS.secretBytes,
    async (size) => {
      await server.client.vault.set('LONG', { value: x(size), plain: true });
      expect((await (await server.box({ secrets: ['LONG'] })).exec('printf $LONG')).stdout).toBe(x(size));
    },
  ],
  [
    'secrets',
    LIMITS.secretsPerBox,
    async (size) => {
      const secrets = Object.keys(named(size));
      for (const name of secrets) await server.client.vault.set(name, { value: 'v', hosts: ['api.example.com'] });
      await works({ secrets });
    },
  ],
  ['bytes in an upload', MAX_UPLOAD, (size, box) => box.files.write('file', Buffer.alloc(size))],
  ['bytes in an upload of no stated length', MAX_UPLOAD, (size, box) => box.files.write('file', inTwo(size))],
  ['bytes in an object', MAX_UPLOAD, (size) => server.client.storage.put('object', inTwo(size))],
  ['items in a page', LIMITS.pageSize, (limit, box) => box.files.list('/usr/bin', { limit })],
  ['seconds in a timeout', LIMITS.durationSeconds, (timeout, box) => succeeds(box.exec('sleep 0.1', { timeout }))],
  [
    'seconds in the timers of a box',
    LIMITS.durationSeconds,
    (after) => works({ idle_timeout: after, lifetime: after, stop_after: after, deadline: { after } }),
  ],
  [
    "seconds in a run's timeout",
    LIMITS.durationSeconds,
    async (timeout) => {
      await add('slow', { entry: 'sleep 0.1' });
      expect(await run('slow', { timeout })).toMatchObject({ state: 'completed' });
    },
  ],
  [
    'steps in a pipeline',
    LIMITS.pipelineSteps,
    async (size) => {
      const { sandbox } = server.client;
      await add('copy', { entry: 'cat' });
      const steps = many(size, () => ({ skill: 'copy' }));
      await sandbox.pipelines.cancel((await sandbox.pipelines.start({ input_key: await put(), steps })).id);
    },
  ],
];

test.each(ATTEMPTS)('%s: %i work, and one more is refused', async (_, limit, attempt) => {
  const box = await server.box();
  await attempt(limit, box);
  await expect(attempt(limit + 1, box)).rejects.toMatchObject({
    code: expect.stringMatching(/^(invalid_request|too_large)$/),
  });
});

test.each([
  ['levels', LIMITS.jsonDepth, (size) => `${'['.repeat(size)}${']'.repeat(size)}`, 'nests deeper'],
  ['values', LIMITS.jsonValues, (size) => `{"command":[${many(size, () => '{}')}]}`, 'holds over'],
])('a body of the most %s is read, and one with more is not', async (_, limit, make, refusal) => {
  const box = await server.box();
  await expect(post(box, make(limit))).rejects.toThrow(/expected/);
  await expect(post(box, make(limit + 1))).rejects.toThrow(refusal);
  expect(peakMemory(server.pid)).toBeLessThan(600 * MiB);
});

test.for([
  ['memory', LIMITS.minMemoryBytes],
  ['disk', LIMITS.minDiskBytes],
] as const)('a box with the least %s works, and less is refused', async ([kind, least], { skip }) => {
  skip(!(await server.box()).info.enforced[kind], 'this host cannot enforce that limit');
  await works({ [kind]: least });
  await expect(server.box({ [kind]: least - 1 })).rejects.toThrow('must be at least');
});

test('buffered output is whole up to its limit, and marked past it', async () => {
  const [box, limit] = [await server.box(), LIMITS.bufferedOutputBytes];
  for (const size of [limit, limit + 1]) {
    const { stdout, truncated } = await box.exec(`head -c ${size} /dev/zero | tr '\\0' x`);
    expect([stdout.length, truncated]).toEqual([limit, size > limit]);
  }
});

test.each([
  ['a box', LIMITS.spoolBytes, async () => {}],
  ['the server', LIMITS.tailBytes, (box: Box) => box.stop()],
])('%s keeps all output up to its limit, and reports the gap past it', async (_, limit, then) => {
  for (const size of [limit, limit + 1]) {
    const box = await server.box();
    const command = await box.spawn(`head -c ${size} /dev/zero`, { detach: true });
    await command.wait();
    await then(box);
    const { value } = await command.text({ allowGaps: true }).next();
    expect(value.missing).toBe(size > limit ? 1 : undefined);
  }
});

test('a box runs its most commands at once, and takes another when one has ended', async () => {
  const [box, commands] = [await server.box(), []];
  while (commands.length < LIMITS.runningExecs) commands.push(await box.spawn(['cat'], { stdin: true }));
  await expect(box.exec(['true'])).rejects.toMatchObject({ code: 'process_limit' });
  await commands[0].write(x(KiB), { close: true });
  expect(await textOf(commands[0])).toBe(x(KiB));
  await expect.poll(() => box.exec(['true'])).toMatchObject({ exit_code: 0 });
});

test('a box keeps its most watches, and takes another when one has ended', async () => {
  const [box, stops] = [await server.box(), many(LIMITS.watches, () => new AbortController())];
  for (const { signal } of stops) await box.files.watch('.', { signal });
  await expect(box.files.watch()).rejects.toMatchObject({ code: 'process_limit' });
  stops[0].abort();
  await expect.poll(() => box.files.watch('.', { signal: stops[1].signal })).toBeDefined();
  for (const stop of stops) stop.abort();
});
