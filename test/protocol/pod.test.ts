/** @module-tag slow */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { Duplex } from 'node:stream';
import { connect } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { guestReplies } from '../../src/protocol/guest.js';
import { BOOT_SECRET_VARIABLE, BUNDLE_DIR, SPOOL_DIR } from '../../src/protocol/paths.js';
import { LINK_NAME, LINK_VARIABLE, POD_PORT } from '../../src/protocol/pod.js';
import { guestStartOf } from '../../src/server/runtime/guest.js';
import { newIdentity } from '../../src/server/runtime/kubernetes/link.js';
import { Guest } from '../../src/server/sandbox/boxes/guest-client.js';
import { useServer } from '../support/server.js';

// A guest as a pod starts it, in namespaces of the test's own. The cluster's suite has the rest.

const server = useServer(['--pool-size', '0']);
const { signal } = new AbortController();
const HOSTILE = { BUN_OPTIONS: '--preload=/nowhere.js', BUN_JSC_useJIT: '0', NODE_OPTIONS: '--no-such-flag' };
const BRIDGE = `process.stdin.pipe(net.connect(${POD_PORT}, '127.0.0.1')).pipe(process.stdout)`;

test("a pod's guest serves TLS, and gives the image's variables to commands without obeying them", async ({ skip }) => {
  skip(process.getuid() !== 0, 'only root can make the namespaces');
  const { info } = await server.box();
  const bundle = join(server.home, 'bundles', info.bundle);
  const { command, env } = await guestStartOf(bundle, 'pod');
  const identity = await newIdentity();
  const link = { ...identity, proxy: { host: '127.0.0.1', port: 1, ca: identity.cert } };
  const setUp = `ip link set lo up; mount -t tmpfs run /run; mkdir -p ${BUNDLE_DIR} ${SPOOL_DIR}; mount --bind "$0" ${BUNDLE_DIR}`;
  const namespaces = ['--net', '--pid', '--mount-proc', '--kill-child'];
  const pod = spawn('unshare', [...namespaces, 'sh', '-ec', `${setUp}; echo; exec "$@"`, bundle, ...command], {
    env: {
      ...env,
      ...HOSTILE,
      PATH: '/usr/sbin:/usr/bin:/sbin:/bin',
      [BOOT_SECRET_VARIABLE]: 'boot',
      [LINK_VARIABLE]: JSON.stringify(link),
    },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  onTestFinished(() => void pod.kill('SIGKILL'));
  await once(pod.stdout, 'data');

  async function dial() {
    const bridge = spawn('nsenter', [`--target=${pod.pid}`, '--net', process.execPath, '-e', BRIDGE]);
    onTestFinished(() => void bridge.kill());
    const socket = Duplex.from({ readable: bridge.stdout, writable: bridge.stdin });
    const secured = connect({ socket, ca: identity.cert, servername: LINK_NAME, minVersion: 'TLSv1.3' });
    await once(secured, 'secureConnect');
    return secured;
  }
  const guestWith = (secret: string) => new Guest({ dial, secret, explainLoss: async () => new Error('It has gone.') });
  const claim = {
    identity: { box_id: 'box_test', org_id: 'org_test', name: null },
    host_secret: `host-${pod.pid}`,
    foreign_image: false,
    env: {},
    egress: { token: 'test', rules: [] },
  };
  await vi.waitFor(() => guestWith('boot').ask('claim', claim, guestReplies.done, signal), { timeout: 30_000 });

  const guest = guestWith(claim.host_secret);
  const spec = { command: 'env; head -c 20M /dev/zero', cwd: '/', env: {}, user: 'root', stdin: false, hold: true };
  using watch = await guest.open('exec.watch', { id: 'exec_1', spec }, signal);
  await watch.expect(guestReplies.started);
  using reading = await guest.open('exec.read', { id: 'exec_1', offset: 0, follow: true }, signal);
  const chunks = [];
  for await (const { data } of reading.receive(guestReplies.done)) chunks.push(data);
  const output = Buffer.concat(chunks);
  expect(await watch.expect(guestReplies.exit)).toEqual({ exit_code: 0, reason: null, output_bytes: output.length });
  const variables = `${output.subarray(0, output.indexOf(0))}`.split('\n');
  expect(variables.filter((line) => /^(BUN|NODE|SANDPEN)_/.test(line)).sort()).toEqual(
    Object.entries(HOSTILE)
      .map((pair) => pair.join('='))
      .sort(),
  );
});
