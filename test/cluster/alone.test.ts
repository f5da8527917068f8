/** @module-tag full */
import { afterAll, beforeAll, expect, inject, onTestFinished, test } from 'vitest';
import { needsEnforcer, startEnforcing, stopEnforcing } from './support/enforcement.js';
import { apply, kubectl } from './support/kubectl.js';
import { ALONE, installChart, newNamespace, removeNamespace } from './support/release.js';
import { Release } from './support/use.js';

// A release of its own, with one replica, no database or bucket, and a namespace for its boxes alone.

const { images } = inject('cluster');
let server: Release;
beforeAll(async () => {
  server = new Release(await newNamespace());
});
afterAll(async () => {
  server.close();
  await removeNamespace(server.namespace);
});

async function install(settings: object, boxes = {}) {
  const values = { ...ALONE, image: images.sandpen, boxes, settings: { 'pool-size': 0, ...settings } };
  await server.connect(await installChart(server.namespace, values));
}
const tryBox = () => server.cli('run', '--', 'echo', 'ran');

test('no box starts until the cluster enforces the policy, or the operator accepts that it does not', async ({
  skip,
}) => {
  skip(!needsEnforcer, "only on the test cluster can a policy's enforcement be turned off");
  await stopEnforcing();
  onTestFinished(() => startEnforcing(images.sandpen));
  await install({ 'kubernetes-network-policy': 'optional' });
  expect((await tryBox()).stdout).toBe('ran\n');

  await install({ 'kubernetes-network-policy': 'required' });
  expect(await tryBox()).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(
      /does not enforce the boxes' NetworkPolicy.*\n.*--kubernetes-network-policy optional/,
    ),
  });
  expect((await server.namesOf('pods')).filter((name) => !name.includes('trial-'))).toEqual([]);

  await startEnforcing(images.sandpen);
  await expect.poll(async () => (await tryBox()).stdout, { interval: 3000 }).toBe('ran\n');
});

test('boxes outlive their one server, and a bundle that is not in the image is sent to a pod', async () => {
  await install({});
  const box = await server.box();
  const { stdout: pid } = await box.exec('sleep 600 >/dev/null 2>&1 & printf $!');
  const writable = [{ op: 'remove', path: '/spec/template/spec/containers/0/securityContext/readOnlyRootFilesystem' }];
  await kubectl(server.namespace, 'patch', 'deployment/sandpen', '--type=json', '--patch', JSON.stringify(writable));
  await kubectl(server.namespace, 'rollout', 'status', 'deployment/sandpen');
  const [replica] = await server.front.refresh();
  expect((await box.exec(`kill -0 ${pid}`)).exit_code).toBe(0);

  await kubectl(
    server.namespace,
    'exec',
    replica,
    '--',
    'sh',
    '-c',
    'printf "\\n//changed" >>/opt/sandpen/dist/guest.cjs',
  );
  await server.text('bundle', 'release');
  await box.stop();
  expect((await box.exec('tail -n1 /run/sandpen/bundle/guest.cjs')).stdout).toBe('//changed');
});

test('with no claim for them, workspaces are refused, with the fix', async () => {
  expect((await server.cli('workspace', 'create', 'ada')).stderr).toContain("Set the chart's workspaces.enabled");
});

test('boxes get the RuntimeClass, and one that is missing is named', async ({ skip }) => {
  skip(!needsEnforcer, "only the test cluster's runtimes are known");
  await install({}, { runtimeClass: server.namespace });
  expect((await tryBox()).stderr).toContain(`RuntimeClass "${server.namespace}" not found`);
  const metadata = { name: server.namespace };
  await apply('default', { apiVersion: 'node.k8s.io/v1', kind: 'RuntimeClass', metadata, handler: 'runc' });
  await expect.poll(async () => (await tryBox()).stdout, { interval: 3000 }).toBe('ran\n');
  expect((await server.podOf((await server.box()).id)).spec.runtimeClassName).toBe(metadata.name);
});

test('the chart refuses values that cannot work', async () => {
  const refusal = (values: object) =>
    expect(installChart(server.namespace, { image: images.sandpen, ...values })).rejects;
  await refusal({ replicas: 2 }).toThrow('Several replicas need stateSecret and keysSecret');
  await refusal({ boxes: { namespace: 'elsewhere' } }).toThrow(`must stay ${server.boxNamespace}`);
  await refusal({ workspaces: { enabled: true } }).toThrow(`Workspaces need boxes.namespace=${server.namespace}`);
  await refusal({ replica: 2 }).toThrow(/replica/);
});
