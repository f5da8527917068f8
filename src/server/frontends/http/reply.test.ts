import { createHash, randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer, get } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { sendStream } from './reply.js';

/** Asks a server for the chunks. `sent` settles as its `sendStream` does. */
async function download(chunks: Iterable<Uint8Array>) {
  const server = createServer();
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const request = get({ host: '127.0.0.1', port: server.address().port });
  const [, response] = await once(server, 'request');
  const over = new AbortController();
  response.on('close', () => over.abort(new Error('The client has left.')));
  const sent = sendStream(response, 200, { type: 'application/octet-stream', chunks }, over.signal);
  const [reply] = await once(request, 'response');
  return { reply, sent };
}

test('a slow client gets each chunk as it was, though all of them share one buffer', async () => {
  const [expected, received] = [createHash('sha256'), createHash('sha256')];
  function* chunks() {
    const buffer = Buffer.alloc(2 << 20);
    for (let round = 0; round < 8; round++) {
      for (const size of [5, 1000, 32 << 10, (32 << 10) + 1, buffer.length]) {
        const chunk = randomFillSync(buffer.subarray(0, size));
        expected.update(chunk);
        yield chunk;
      }
    }
  }
  const { reply, sent } = await download(chunks());
  for await (const chunk of reply) {
    received.update(chunk);
    await nextTurn();
  }
  await sent;
  expect(received.digest('hex')).toBe(expected.digest('hex'));
});

test.each([1000, 1 << 20])('a client that leaves ends an endless stream of chunks of %i bytes', async (size) => {
  let isClosed = false;
  function* chunks() {
    try {
      for (;;) yield Buffer.alloc(size);
    } finally {
      isClosed = true;
    }
  }
  const { reply, sent } = await download(chunks());
  reply.destroy();
  await expect(sent).rejects.toThrow();
  expect(isClosed).toBe(true);
});
