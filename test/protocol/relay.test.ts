/** @module-tag slow */
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import net, { type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { describe, expect, onTestFinished, test } from 'vitest';
import { LINK_NAME } from '../../src/protocol/pod.js';
import { findBun } from '../../src/server/resources/bundles/contents.js';
import { newIdentity } from '../../src/server/runtime/kubernetes/link.js';

// Bun's sockets differ from Node's in what they do at an end, and TLS is otherwise tested only on a cluster.

const [own, other] = await Promise.all([newIdentity(), newIdentity()]);
const LOOPBACK = '127.0.0.1';

/** The two outer ends of a connection through the relay, with the same kind of socket on both of its sides. */
async function relay(kind: string, ca = own.cert) {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-relay-'));
  const [nearPath, farPath] = [join(folder, 'near'), join(folder, 'far')];
  const server = (kind === 'tls' ? tls : net).createServer({ ...own, allowHalfOpen: true });
  await once(server.listen(kind === 'unix' ? { path: farPath } : { host: LOOPBACK, port: 0 }), 'listening');
  const accepted = once(server, kind === 'tls' ? 'secureConnection' : 'connection');
  const tcp = (port: number, options: object) => ({
    hostname: LOOPBACK,
    port,
    ...(kind === 'tls' && { tls: options }),
  });
  const addresses =
    kind === 'unix'
      ? [{ unix: nearPath }, { unix: farPath }]
      : [tcp(0, own), tcp(Object(server.address()).port, { ca, serverName: LINK_NAME, rejectUnauthorized: true })];
  const child = spawn(findBun(), [join(import.meta.dirname, 'bun-relay.ts'), JSON.stringify(addresses)]);
  onTestFinished(() => {
    child.kill();
    server.close();
    rmSync(folder, { recursive: true });
  });
  const port = Number(await once(child.stdout, 'data'));
  const to = { allowHalfOpen: true, ...(kind === 'unix' ? { path: nearPath } : { host: LOOPBACK, port }) };
  const near: Socket = kind === 'tls' ? tls.connect({ ...to, ca: own.cert, servername: LINK_NAME }) : net.connect(to);
  return { near: near.on('error', () => {}), far: accepted.then(([socket]): Socket => socket.on('error', () => {})) };
}

/** It waits first, so that every buffer on the way fills. */
async function readLate(socket: Socket) {
  await sleep(150);
  const chunks: Buffer[] = [];
  await once(
    socket.on('data', (chunk) => chunks.push(chunk)),
    'end',
  );
  return Buffer.concat(chunks);
}

describe.for(['unix', 'tcp', 'tls'])('over %s', (kind) => {
  const bytes = randomBytes(12_000_000);

  test('each side may end, and still read all that the other sends', async () => {
    const { near, far } = await relay(kind);
    near.end(bytes);
    expect((await readLate(await far)).equals(bytes)).toBe(true);
    (await far).end(bytes);
    expect((await readLate(near)).equals(bytes)).toBe(true);
  });

  test.for([300_000, 500_000, bytes.length])('%i bytes arrive, though their sender has closed', async (size) => {
    const { near, far } = await relay(kind);
    near.write('hello');
    const sender = await far;
    await once(sender, 'data');
    sender.end(bytes.subarray(0, size), () => sender.destroy());
    expect((await readLate(near)).length).toBe(size);
  });

  test('a sender is cut off once its reader has gone', async () => {
    const { near, far } = await relay(kind);
    near.write(bytes);
    (await far).destroy();
    const writing = setInterval(() => near.write('more'), 10);
    await expect
      .poll(() => near.resume().destroyed)
      .toBe(true)
      .finally(() => clearInterval(writing));
  });
});

test('a peer with another certificate gets no byte', async () => {
  const { near, far } = await relay('tls', other.cert);
  const heard: Buffer[] = [];
  far.then((socket) => socket.on('data', (chunk) => heard.push(chunk)));
  near.resume().write('secret');
  await new Promise((ended) => near.on('end', ended).on('close', ended));
  expect(heard).toEqual([]);
});
