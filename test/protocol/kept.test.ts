import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Duplex } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { SandpenError } from '../../src/api/errors.js';
import { encodeFrame, FrameDecoder } from '../../src/protocol/frames.js';
import { guestReplies } from '../../src/protocol/guest.js';
import { channelOver } from '../../src/protocol/stream-wire.js';
import { Guest } from '../../src/server/sandbox/boxes/guest-client.js';
import { KeptConnections } from '../../src/server/sandbox/boxes/kept-connections.js';
import { message } from './wire.js';

const { signal } = new AbortController();
const { done } = guestReplies;

/** A guest that answers `done` to all, with a ticket unless it is old. A connection that is `dead` resets at its next write. */
function mockGuest({ old = false, content = Buffer.alloc(0) } = {}) {
  const sockets: (Duplex & { dead?: boolean })[] = [];
  const received: { op: string; ticket?: number; connection: number }[] = [];
  async function dial() {
    const connection = sockets.length;
    const decoder = new FrameDecoder();
    const socket = new Duplex({
      read() {},
      write(chunk, _, written) {
        if (sockets[connection].dead) return written(new Error('ECONNRESET'));
        for (const { op, ticket } of decoder.push(chunk).map((frame) => Object(frame).message ?? {})) {
          if (op === 'file.read') this.push(encodeFrame('stdout', content));
          if (op) this.push(message({ ticket: old ? undefined : received.length + 1 }));
          if (op) received.push({ op, ticket, connection });
        }
        written();
      },
    });
    sockets.push(socket);
    return socket;
  }
  const explainLoss = async () => new SandpenError('box_failed', 'It has gone.');
  const own = randomUUID();
  const client = (secret: string = own) => new Guest({ dial, secret, explainLoss });
  const thaw = (secret?: string) => client(secret).ask('thaw', {}, done, signal);
  return { sockets, received, client, thaw };
}

test("a box's warm, claim and later requests need one dial, and another start of it gets its own", async () => {
  const { received, client, thaw } = mockGuest();
  const host_secret = randomUUID();
  await client().ask('warm', {}, done, signal);
  await client().ask('claim', { host_secret }, done, signal);
  await thaw(host_secret);
  await thaw(randomUUID());
  expect(received.map(({ connection, ticket }) => [connection, ticket])).toEqual([
    [0, undefined],
    [0, 1],
    [0, 2],
    [1, undefined],
  ]);
});

test('a connection that has carried a transfer is closed, with its buffers', async () => {
  const { sockets, client } = mockGuest({ content: Buffer.alloc(100_000) });
  using call = await client().open('file.read', { path: '/large' }, signal);
  let bytes = 0;
  for await (const { data } of call.receive(done)) bytes += data.length;
  expect([bytes, sockets[0].destroyed]).toEqual([100_000, true]);
});

test('an older guest gets a connection for each request', async () => {
  const { sockets, thaw } = mockGuest({ old: true });
  await thaw();
  await thaw();
  expect(sockets.map(({ destroyed }) => destroyed)).toEqual([true, true]);
});

test('a request on a connection that died unnoticed is sent again, with the same ticket', async () => {
  const { sockets, received, thaw } = mockGuest();
  await thaw();
  sockets[0].dead = true;
  await thaw();
  expect(received.at(-1)).toEqual({ op: 'thaw', ticket: 1, connection: 1 });
});

test('an upload takes no kept connection, and one that is unfinished leaves none', async () => {
  const { sockets, client, thaw } = mockGuest();
  await thaw();
  {
    using call = await client().open('archive.write', { path: '/' }, signal);
    await call.expect(done);
  }
  expect(sockets.map(({ destroyed }) => destroyed)).toEqual([false, true]);
});

test("a call's signal, and its disposal, leave alone the connection that it has handed on", async () => {
  const { sockets, client } = mockGuest();
  const first = new AbortController();
  await client().ask('thaw', {}, done, first.signal);
  first.abort();
  expect(sockets[0].destroyed).toBe(false);
});

test('a guest that sends between two requests loses its connection', async () => {
  const { sockets, received, thaw } = mockGuest();
  await thaw();
  sockets[0].push(Buffer.of(0));
  await once(sockets[0], 'close');
  await thaw();
  expect(received.at(-1)).toEqual({ op: 'thaw', ticket: undefined, connection: 1 });
});

test('what is kept is bounded for each guest, in all, and in time', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const kept = new KeptConnections();
  const sockets: Duplex[] = [];
  function keep(secret: string) {
    const socket = new Duplex({ read() {}, write() {} });
    sockets.push(socket);
    kept.keep(secret, { channel: channelOver(socket), ticket: 1 });
  }
  const open = () => sockets.filter(({ destroyed }) => !destroyed).length;
  for (let count = 0; count < 5; count++) keep('one');
  expect(open()).toBe(2);
  for (let count = 0; count < 600; count++) keep(`${count}`);
  expect([open(), kept.take('one')]).toEqual([512, undefined]);
  vi.advanceTimersByTime(6 * 60_000);
  expect([open(), vi.getTimerCount()]).toEqual([0, 0]);
});
