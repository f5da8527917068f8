import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { BOOT_SECRET_VARIABLE } from '../src/protocol/paths.js';
import { LINK_NAME, LINK_VARIABLE, POD_PORT } from '../src/protocol/pod.js';
import { findLeak } from '../src/server/runtime/kubernetes/confinement.js';
import { newIdentity } from '../src/server/runtime/kubernetes/link.js';
import { Sidecar } from '../src/server/runtime/kubernetes/sidecar.js';
import { launch } from './support/processes.js';
import { CHECKOUT } from './support/server.js';

/** As in a pod: eth0 has both families, and the kernel has added an interface that is down. */
const POD_NETWORK = `ip link set lo up; ip link add eth0 type veth peer name spare
ip address add 192.0.2.2/24 dev eth0; ip address add 192.0.2.3/24 dev eth0 label eth0:1; ip address add 2001:db8::2/64 dev eth0
ip link set spare addrgenmode none up; ip link set eth0 up; ip link add unused type veth peer name unused-peer`;
const IPV4_EGRESS = `ip link add v4if0 type veth peer name v4peer; ip address add 198.51.100.5/24 dev v4if0
ip link set v4peer addrgenmode none up; ip link set v4if0 up`;

/** The namespace has no way out, so a Unix socket leads to the sidecar's port. */
const RELAY = `const net = require('node:net');
const relay = net.createServer((socket) => socket.pipe(net.connect(${POD_PORT}, '127.0.0.1')).pipe(socket));
import(process.argv[1]);
(function listenOnceReady() {
  const trial = net.connect(${POD_PORT}, '127.0.0.1', () => trial.end(() => relay.listen(process.argv[2])));
  trial.on('error', () => setTimeout(listenOnceReady, 20));
})();`;

async function porterIn(network: string) {
  const folder = mkdtempSync(join(tmpdir(), 'sandpen-sidecar-'));
  const path = join(folder, 'socket');
  const identity = await newIdentity();
  const env = {
    PATH: '/usr/sbin:/usr/bin',
    [LINK_VARIABLE]: JSON.stringify(identity),
    [BOOT_SECRET_VARIABLE]: 'secret',
  };
  const node = [process.execPath, '-e', RELAY, join(CHECKOUT, 'dist/sidecar.js'), path, 'wait'];
  const { child } = launch(['unshare', '-rn', 'sh', '-ec', `${network}\nexec "$@"`, 'sh', ...node], { env });
  onTestFinished(() => {
    child.kill();
    rmSync(folder, { recursive: true });
  });
  await expect.poll(() => existsSync(path)).toBe(true);
  async function reach() {
    const socket = connect({ path, ca: identity.cert, servername: LINK_NAME });
    await once(socket, 'secureConnect');
    return socket;
  }
  return new Sidecar({ reach, forgetKeys: async () => {} }, 'secret');
}

test("the sidecar reports its pod's interfaces, and a second one fails the network check", async ({ skip }) => {
  skip(!existsSync('/usr/sbin/ip'), 'iproute2 is not installed');
  const plain = await porterIn(POD_NETWORK);
  await expect.poll(() => plain.interfaces()).toEqual(['eth0']);

  const open = await porterIn(`${POD_NETWORK}\n${IPV4_EGRESS}`);
  await expect.poll(async () => (await open.interfaces()).sort()).toEqual(['eth0', 'v4if0']);
  expect(await findLeak(open, { proxyPort: 1, others: [], ms: 100 })).toMatch(/second network interface.*v4if0/);
});
