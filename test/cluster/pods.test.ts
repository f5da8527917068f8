import { expect, inject, onTestFinished, test } from 'vitest';
import { apply, kubectl, podsIn, run } from './support/kubectl.js';
import { useCluster } from './support/use.js';

const server = useCluster();
const { images, farAddress } = inject('cluster');
const { namespace, boxNamespace } = server;

async function failureOf(box) {
  await expect.poll(async () => (await box.refresh()).state).toBe('failed');
  return box.info.error;
}

test('a pod has limits, no token and no part of its node, and its keys are in no Secret', async () => {
  const box = await server.box({ memory: '512M', cpus: 0.5 });
  const { metadata, spec } = await server.podOf(box.id);
  expect(spec.containers[0].resources).toMatchObject({ limits: { memory: '536870912', cpu: '500m' } });
  expect(
    spec.volumes.flatMap(Object.keys).filter((key) => !/^(name|emptyDir|persistentVolumeClaim)$/.test(key)),
  ).toEqual([]);
  const { stdout } = await box.exec('ls /var/run/secrets; grep -E "CapBnd|Seccomp:" /proc/self/status', {
    user: 'root',
  });
  expect(stdout).toBe('CapBnd:\t00000000a00405fb\nSeccomp:\t2\n');
  expect(await server.namesOf('secrets')).not.toContain(`secret/${metadata.name}`);
});

test("the server's account can ask for no Secret, and do nothing outside the boxes' namespace", async () => {
  const may = (where: string, deed: string) =>
    kubectl(where, 'auth', 'can-i', ...deed.split(' '), `--as=system:serviceaccount:${namespace}:sandpen`).then(
      Boolean,
      () => false,
    );
  expect(await may(boxNamespace, 'create pods')).toBe(true);
  const deeds = ['get secrets', 'list secrets', 'delete networkpolicies', 'create pods --subresource=exec'];
  const answers = await Promise.all([...deeds.map((deed) => may(boxNamespace, deed)), may('default', 'create pods')]);
  expect(answers).not.toContain(true);
});

test('a box reaches no pod but through the proxy, and no other pod reaches it', async () => {
  const [box, other] = await Promise.all([server.box({ allow: ['api.example.test'] }), server.box()]);
  const [replica] = await podsIn(namespace, '--selector', 'app.kubernetes.io/name=sandpen');
  const guest = `${(await server.podOf(other.id)).status.podIP}/61081`;
  const script = (to: string) => `timeout 3 bash -c 'echo >/dev/tcp/${to}' 2>/dev/null && echo open || echo shut`;
  const targets = [`${replica.status.podIP}/8082`, `${replica.status.podIP}/8081`, `${farAddress}/443`, guest];
  const found = await Promise.all(targets.map(async (to) => (await box.exec(script(to))).stdout.trim()));
  expect(found).toEqual(['open', 'shut', 'shut', 'shut']);
  expect(await kubectl(namespace, 'exec', 'deployment/far-side', '--', 'bash', '-c', script(guest))).toBe('shut\n');
});

test('a box from the pool is a pod that was there before', async () => {
  await expect.poll(async () => (await server.client.server.status()).pool.ready).toBe(1);
  const before = await server.namesOf('pods');
  expect(before).toContain(`pod/${(await server.podOf((await server.box()).id)).metadata.name}`);
});

test('an image with no Node, libc or accounts becomes a box, for a key that may name it', {
  tags: 'full',
}, async () => {
  const box = await server.box({ image: images.bare });
  expect(box.info.image).toBe(images.bare);
  expect((await box.exec('echo kept >file; id -un; command -v node')).stdout).toBe('user\n');
  const [fork] = await box.fork();
  onTestFinished(() => fork.delete());
  expect(await fork.files.readText('file')).toBe('kept\n');

  const { key } = await server.client.keys.create({});
  const refused = await server.spawn(['run', '--image', images.bare, '--', 'true'], { env: { SANDPEN_API_KEY: key } })
    .done;
  expect(refused.stderr).toContain('--kubernetes-open-images');
  expect((await server.cli('image', 'pull', images.bare)).stderr).toContain("its cluster's nodes pull them");
});

test('a pod that cannot be pulled, placed or afforded is a clear error, and leaves no box', {
  tags: 'full',
}, async () => {
  const create = async (...flags: string[]) => (await server.cli('box', 'create', '--name', 'doomed', ...flags)).stderr;
  expect(await create('--image', 'localhost/absent:1')).toContain(
    'The cluster cannot pull the image localhost/absent:1',
  );
  expect(await create('--memory', '100000G')).toMatch(/No node can take the box: .*Insufficient memory/);

  const quota = { apiVersion: 'v1', kind: 'ResourceQuota', metadata: { name: 'small' } };
  await apply(boxNamespace, { ...quota, spec: { hard: { 'limits.memory': '100Gi' } } });
  onTestFinished(async () => void (await kubectl(boxNamespace, 'delete', 'resourcequota/small')));
  await expect.poll(() => kubectl(boxNamespace, 'get', 'resourcequota/small')).toContain('/100Gi');
  expect(await create('--memory', '101G')).toMatch(/The cluster has no room: .*exceeded quota/);
  expect((await server.cli('box', 'get', 'doomed')).code).toBe(4);
});

test('an evicted box has failed and says why, and wakes with its volume and no more', async () => {
  const box = await server.box();
  await box.exec('echo kept | tee file ~/file /tmp/file');
  const [{ metadata }, command] = [await server.podOf(box.id), await box.spawn('sleep 600')];
  const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: metadata.name } };
  const path = `/api/v1/namespaces/${boxNamespace}/pods/${metadata.name}/eviction`;
  await run(['kubectl', 'create', '--raw', path, '--filename', '-'], JSON.stringify(eviction));
  expect(await failureOf(box)).toMatch(/^Its pod was evicted/);
  expect((await command.wait()).state).toBe('failed');
  await box.wake();
  expect((await box.exec('cat file ~/file /tmp/file')).stdout).toBe('kept\nkept\n');
});

test('a box whose volume claim was deleted says so, and does not wake with an empty disk', async () => {
  const box = await server.box();
  const { metadata } = await server.podOf(box.id);
  await box.stop();
  await kubectl(boxNamespace, 'delete', `pvc/${metadata.name}`);
  await expect(box.wake()).rejects.toThrow(`The volume claim ${metadata.name}, with the box's files, was deleted.`);
});

test("deleted boxes leave no pod, claim or Secret but the pools'", async () => {
  await (await server.box({ cpus: 1 })).delete();
  for (const { id } of (await server.client.boxes.list()).items) await (await server.client.boxes.get(id)).delete();
  async function excess() {
    const pools = (await server.statuses()).flatMap(({ pool, pools }) => [pool, ...pools]);
    const pooled = pools.reduce((sum, { ready }) => sum + ready, 0);
    const [pods, claims, secrets] = await Promise.all(['pods', 'pvc', 'secrets'].map((kind) => server.namesOf(kind)));
    return [pods.length - pooled, claims.length - pooled, secrets.length];
  }
  await expect.poll(excess).toEqual([0, 0, 0]);
});
