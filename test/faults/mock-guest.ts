import { once } from 'node:events';
import { closeSync, openSync, renameSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { FrameDecoder } from '../../src/protocol/frames.js';
import { SOCKET_NAME } from '../../src/protocol/paths.js';
import { instanceOf } from './instances.js';

/** The bytes to send before hanging up. */
type Answer = (op: string) => Iterable<Uint8Array>;

/** Takes the place of a live box's guest, at the socket that the server dials. */
export async function mockGuest(server, box: string) {
  const folder = openSync(join(instanceOf(server, box), 'boot'), 'r');
  const at = (name: string) => `/proc/self/fd/${folder}/${name}`;
  const mock = { answer: (() => []) as Answer };

  async function speak(socket: Socket, op: string) {
    for (const bytes of mock.answer(op)) {
      if (await new Promise((sent) => socket.write(bytes, sent))) return;
    }
    socket.end();
  }

  const listener = createServer((socket) => {
    const decoder = new FrameDecoder();
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      for (const frame of decoder.push(chunk)) {
        const op = frame.kind === 'message' && (frame.message as { op?: string }).op;
        if (op) speak(socket, op);
      }
    });
  });
  // The server may have kept two connections to the real guest, which hangs up after an error.
  const { files } = await server.client.boxes.get(box);
  for (const path of ['/no/such', '/nor/such']) await files.stat(path).catch(() => {});
  await once(listener.listen(at('mock.sock')), 'listening');
  renameSync(at('mock.sock'), at(SOCKET_NAME));
  onTestFinished(() => {
    listener.close();
    closeSync(folder);
  });
  return mock;
}
