import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { GiB } from '../src/api/limits.js';
import { compare, expectOutput, inMs, type Row, run, timed } from './measure.js';
import { startServer } from './server.js';

const CURL = ['curl', '-sS', '-o', '/dev/null', '-w', '%{size_download}'];

/** It runs here, and as text in a box, so it uses nothing from outside itself. */
const serveGigabyte: RequestListener = async (_, response) => {
  const megabyte = Buffer.alloc(1 << 20);
  response.setHeader('content-length', 1 << 30);
  for (let sent = 0; sent < 1024; sent++) {
    if (!response.write(megabyte)) await new Promise((resolve) => response.once('drain', resolve));
  }
  response.end();
};

function peakMemory(pid: number): number {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}

export async function* benchNetwork(folder: string): AsyncGenerator<Row> {
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const subject = '-subj /CN=far -addext subjectAltName=DNS:far.localhost';
  await run([...`openssl req -x509 -newkey rsa:2048 -nodes ${subject}`.split(' '), '-keyout', key, '-out', cert]);
  const far = [
    createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) }, serveGigabyte),
    createServer(serveGigabyte),
  ];
  await Promise.all(far.map((each) => once(each.listen(0, '127.0.0.1').unref(), 'listening')));
  const [securePort, plainPort] = far.map((each) => (each.address() as AddressInfo).port);
  const host = `far.localhost:${securePort}`;

  await using server = await startServer(join(folder, 'home'), {
    SANDPEN_ALLOW_PRIVATE: '127.0.0.1',
    NODE_EXTRA_CA_CERTS: cert,
  });
  const { boxes, vault } = server.client;
  await vault.set('TOKEN', { value: 'secret', hosts: [host] });
  const [tunnelled, brokered] = [await boxes.create({ allow: [host] }), await boxes.create({ secrets: ['TOKEN'] })];
  await tunnelled.exec([
    'sh',
    '-c',
    'node -e "$0" & until curl -s localhost:3000 | head -c1 | grep -qa ""; do sleep 0.1; done',
    `http.createServer(${serveGigabyte}).listen(3000)`,
  ]);
  const { url, ticket } = await tunnelled.ports.url(3000);
  await server.settle();

  const onHost =
    (...args: string[]) =>
    () =>
      timed(async () => expectOutput(await run([...CURL, ...args], server.env), `${GiB}`));
  const line = `${CURL.join(' ')} --noproxy '' -H "Authorization: $TOKEN" https://${host}`;
  const inBox = (box: typeof brokered) => () =>
    timed(async () => expectOutput((await box.exec(line)).stdout, `${GiB}`));
  const direct = onHost('--cacert', cert, `https://${host}`);
  const ways = {
    'through the proxy, tunnelled': [inBox(tunnelled), direct],
    'through the proxy, with a credential': [inBox(brokered), direct],
    'through the gate': [onHost('-H', `Sandpen-Ticket: ${ticket}`, url), onHost(`http://127.0.0.1:${plainPort}`)],
  };

  const before = peakMemory(server.pid);
  for (const [way, trials] of Object.entries(ways)) {
    const [ours, theirs] = await compare(3, ...trials);
    const result = `${((theirs?.median ?? 0) / (ours?.median ?? 1)).toFixed(2)} of direct`;
    yield { work: `1 GB ${way}`, ours: inMs(ours), theirs: `Direct ${inMs(theirs)}`, result, goal: '0.33' };
  }
  const ours = `${before.toFixed(0)} MB before, ${peakMemory(server.pid).toFixed(0)} MB after`;
  yield { work: "The server's peak memory, over those 12 GB", ours, theirs: '', result: '', goal: 'flat' };
}
