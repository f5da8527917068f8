import { expect, test, vi } from 'vitest';
import { clusterServices, findLeak, notConfined, requirePrivateNetwork } from './confinement.js';

// The sidecar is a stand-in, so nothing here dials.

vi.mock('../../platform/util/async.js', async (original) => ({ ...(await original<object>()), pause: async () => {} }));

const PROXY = 1;
const others = clusterServices({ KUBERNETES_SERVICE_HOST: '10.96.0.1' }, ['127.0.0.1', '::1', '10.96.0.10']);

function trial(reaches: (port: number) => boolean, interfaces = ['eth0']) {
  const sidecar = {
    interfaces: async () => interfaces,
    ownAddress: async () => '127.0.0.1',
    reaches: async ({ port }) => reaches(port),
  };
  return findLeak(sidecar, { proxyPort: PROXY, others, ms: 1500 });
}

test('a pod that reaches nothing at all proves nothing', async () => {
  await expect(trial(() => false)).rejects.toThrow('A pod cannot reach the egress proxy, on port 1.');
});

test('a policy may come late', async () => {
  let leaks = 7;
  expect(await trial((port) => port === PROXY || leaks-- > 0)).toBeUndefined();
});

test('a policy that is ignored, or widened by another, is found with what it leaves open', async () => {
  expect(others.map(({ host, port }) => `${host}:${port}`)).toEqual(['10.96.0.1:443', '10.96.0.10:53']);
  expect(await trial(() => true)).toBe("any port of the server's pod");
  expect(await trial((port) => [PROXY, 443].includes(port))).toBe('the Kubernetes API');
  expect(await trial((port) => [PROXY, 53].includes(port))).toBe("the cluster's name server");
});

test('a second interface is a leak, though the policy holds on the first', async () => {
  const leak = await trial((port) => port === PROXY, ['eth0', 'v4if0']);
  expect(notConfined(leak)).toMatchObject({
    message: expect.stringContaining('eth0, v4if0'),
    hint: expect.stringContaining('ENABLE_V4_EGRESS'),
  });
});

test("a cluster whose addresses look public is refused until they are named as the operator's own", () => {
  const addresses = ['127.0.0.1', 'fe80::1', '10.244.0.5', '93.184.216.1', '2606:2800::5'];
  expect(() => requirePrivateNetwork(addresses, [])).toThrow('93.184.216.1, which looks public');
  expect(() => requirePrivateNetwork(addresses, ['93.184.216.0/24'])).toThrow('2606:2800::5');
  expect(() => requirePrivateNetwork(addresses, ['93.184.216.0/24', '2606:2800::/32'])).not.toThrow();
});
