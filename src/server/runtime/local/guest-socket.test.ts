import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { encodeFrame, encodeMessage } from '../../../protocol/frames.js';
import { channelOver } from '../../../protocol/stream-wire.js';
import { dialGuest } from './guest-socket.js';

const SOURCE = randomBytes(8 << 20);

/** A channel to a guest that sends the start of SOURCE in frames of these sizes, and then a message. */
async function guestSending(sizes: number[]) {
  const folder = mkdtempSync(join(tmpdir(), 'socket-'));
  let at = 0;
  const frames = sizes.map((size) => {
    at += size;
    return encodeFrame('stdout', SOURCE.subarray(at - size, at));
  });
  const server = createServer((socket) => socket.end(Buffer.concat([...frames, encodeMessage({})])));
  await once(server.listen(join(folder, 'guest')), 'listening');
  const channel = channelOver(await dialGuest(join(folder, 'guest')));
  onTestFinished(() => {
    channel.destroy();
    server.close();
    rmSync(folder, { recursive: true });
  });
  return { channel, sent: SOURCE.subarray(0, at) };
}

test('data stays as it came until it is recycled, however it is framed and however long its reader takes', async () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 100 }), fc.integer({ min: 20_000, max: 400_000 }));
  const property = fc.asyncProperty(fc.array(size, { maxLength: 20, size: 'max' }), fc.nat(3), async (sizes, turns) => {
    const { channel, sent } = await guestSending(sizes);
    const copies: Buffer[] = [];
    for await (const frame of channel.data()) {
      for (let turn = 0; turn < turns; turn++) await nextTurn();
      copies.push(Buffer.from(frame.data));
      channel.recycle(frame);
    }
    expect(Buffer.concat(copies).equals(sent)).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test('a transfer whose frames are recycled takes only a few buffers', async () => {
  const { channel } = await guestSending(Array(32).fill(SOURCE.length / 32));
  const buffers = new Set();
  for await (const frame of channel.data()) {
    if (frame.data.length > 32 << 10) buffers.add(frame.data.buffer);
    channel.recycle(frame);
  }
  expect(buffers.size).toBeLessThan(8);
});

test('a reader that recycles nothing may keep all of the data', async () => {
  const { channel, sent } = await guestSending(Array(32).fill(SOURCE.length / 32));
  const kept: Uint8Array[] = [];
  for await (const { data } of channel.data()) kept.push(data);
  expect(Buffer.concat(kept).equals(sent)).toBe(true);
});
