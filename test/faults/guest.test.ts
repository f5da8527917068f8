import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MiB } from '../../src/api/limits.js';
import { concat, encodeMessage, frameHeader, MAX_MESSAGE_BYTES } from '../../src/protocol/frames.js';
import { peakMemory } from '../support/processes.js';
import { collect, useServer } from '../support/server.js';
import { mockGuest } from './mock-guest.js';

// With this little heap, a server that hoards what a guest sends dies, and takes nothing else with it.
const server = useServer(['--pool-size', '0'], { NODE_OPTIONS: '--max-old-space-size=400' });

const data = (bytes: Uint8Array) => concat([frameHeader('stdout', bytes.length), bytes]);
const text = (json: string) => Buffer.concat([frameHeader('message', json.length), Buffer.from(json)]);

const FIELDS = ['error', 'code', 'message', 'hint', 'pid', 'exit_code', 'reason', 'output_bytes', 'skip', 'offset'];
const value = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.constantFrom(-1, 0, 2 ** 53, 'not_found', 'a\0b', '\ud800'));
const nonsense = fc.array(
  fc.oneof(
    fc.uint8Array({ maxLength: 20 }),
    fc.uint8Array({ maxLength: 20 }).map(data),
    fc.constantFrom({}, { skip: 0 }, { items: [], next_cursor: '' }, { events: [] }).map(encodeMessage),
    fc.dictionary(fc.constantFrom(...FIELDS, 'items', 'events', 'ports', 'samples'), value).map(encodeMessage),
    fc.record({ code: value, message: value, hint: value }).map((error) => encodeMessage({ error })),
    value.map(encodeMessage),
    fc.nat(2 ** 32 - 1).map((length) => frameHeader('message', length)),
  ),
  { maxLength: 4 },
);

const requestsTo = (box) => [
  () => box.files.list(),
  () => box.files.stat('a'),
  () => box.files.read('a'),
  () => box.files.write('a', 'text'),
  () => box.files.move('a', 'b'),
  () => box.files.watch().then(collect),
  () => box.metrics(),
  () => box.ports.list(),
];

async function expectUnharmed() {
  expect((await (await server.box()).exec('echo well')).stdout).toBe('well\n');
  expect(peakMemory(server.pid)).toBeLessThan(600 * MiB);
}

test("whatever a guest answers, the request ends with a reply or with the box's failure", async () => {
  const box = await server.box();
  const mock = await mockGuest(server, box.id);
  const property = fc.asyncProperty(nonsense, async (frames) => {
    mock.answer = () => frames;
    const failures = (await Promise.allSettled(requestsTo(box).map((send) => send()))).flatMap((result) =>
      result.status === 'rejected' ? result.reason.code : [],
    );
    for (const code of failures) expect(['box_failed', 'not_found']).toContain(code);
  });
  await fc.assert(property, { numRuns: 40 });
  await expectUnharmed();
});

test('commands whose guest talks nonsense end with their box', async () => {
  const box = await server.box();
  const [mock, answers] = [await mockGuest(server, box.id), fc.sample(nonsense, 200)];
  mock.answer = () => [encodeMessage({}), ...(answers.pop() ?? [])];
  const commands = await Promise.all(Array.from({ length: 20 }, () => box.spawn('true').catch(() => undefined)));
  await expect.poll(() => answers.length).toBeLessThan(100);
  await box.stop();
  for (const command of commands.filter(Boolean)) expect((await command.wait()).state).toBe('failed');
  await expectUnharmed();
});

test.each([
  ['items', (box) => box.files.list()],
  ['events', (box) => box.files.watch().then(collect)],
  ['samples', (box) => box.metrics()],
  ['ports', (box) => box.ports.list()],
])('a flood of empty %s is refused unread', async (field, ask) => {
  const box = await server.box();
  const mock = await mockGuest(server, box.id);
  for (const count of [240_000, MAX_MESSAGE_BYTES / 3 - 10]) {
    const flood = text(`{"${field}":[${'{},'.repeat(count)}{}]}`);
    mock.answer = (op) => (op === 'file.watch' ? [encodeMessage({}), flood] : [flood]);
    await expect(ask(box)).rejects.toMatchObject({ code: 'box_failed' });
  }
  await expectUnharmed();
});

test('output whose every byte comes in a read of its own costs the server no more than its size', async () => {
  const [box, count] = [await server.box(), 8000];
  const mock = await mockGuest(server, box.id);
  mock.answer = function* (op) {
    if (op === 'exec.watch') yield* [{}, { exit_code: 0, reason: null, output_bytes: MiB }].map(encodeMessage);
    for (let at = 1; op === 'exec.read' && at <= count; at++)
      yield Buffer.concat([data(Buffer.from('x')), text(`{"skip":${at * 2}}`.padEnd(100_000))]);
    yield encodeMessage({});
  };
  expect((await box.exec('true')).stdout).toBe('x'.repeat(count));
  await expectUnharmed();
});
