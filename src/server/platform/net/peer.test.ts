import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { findPeerUid, isFromOwnUser } from './peer.js';

const row = (from: string, to: string, uid: number, state = '01', inode = 77) =>
  `   0: ${from} ${to} ${state} 00000000:00000000 00:00000000 00000000  ${uid}        0 ${inode} 1 0000 20 4 30 10 -1`;
const ends = (address: string) => ({
  localAddress: address,
  localPort: 8081,
  remoteAddress: address,
  remotePort: 40_000,
});
const [V4, MAPPED, V6] = ['0100007F', '0000000000000000FFFF00000100007F', '00000000000000000000000001000000'];

test.each([
  ['127.0.0.1', V4],
  ['127.0.0.1', MAPPED],
  ['::ffff:127.0.0.1', V4],
  ['::1', V6],
])("the uid is that of the client's end, for %s listed as %s", (address, hex) => {
  const tables = [row(`${hex}:1F91`, `${hex}:9C40`, 0), row(`${hex}:9C40`, `${hex}:1F91`, 1001)].join('\n');
  expect(findPeerUid(tables, ends(address))).toBe(1001);
});

test("a closed socket, or another connection from the same port, is nobody's", () => {
  const [from, to] = [`${V4}:9C40`, `${V4}:1F91`];
  for (const line of [
    row(from, to, 0, '06', 0),
    row(from, to, 0, '05'),
    row(from, to, 0, '01', 0),
    row(from, `${V4}:1F92`, 0),
  ])
    expect(findPeerUid(line, ends('127.0.0.1'))).toBeUndefined();
});

test('connections that come while the tables are being read are all recognised', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const answers: Promise<boolean>[] = [];
  for (let count = 0; count < 100; count++) {
    connect(server.address().port, '127.0.0.1').resume();
    const [socket] = await once(server, 'connection');
    answers.push(isFromOwnUser(socket).finally(() => socket.end()));
  }
  expect(await Promise.all(answers)).toEqual(Array(100).fill(true));
});
