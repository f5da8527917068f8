import { expect, onTestFinished, test } from 'vitest';
import { lines } from '../support/server.js';
import { readyReplicas } from './support/front.js';
import { kubectl } from './support/kubectl.js';
import { installChart } from './support/release.js';
import { useCluster } from './support/use.js';

const server = useCluster();
const { namespace } = server;

/** It counts until there is a file named go, and then up to 200,000. */
const COUNT = 'n=0; until [ -e go ]; do echo $((n += 1)); sleep 0.05; done; seq $((n + 1)) 200000';

async function streaming() {
  const box = await server.box({ allow: ['api.example.test'] });
  const stream = server.spawn(['box', 'exec', box.id, '--', 'sh', '-c', COUNT]);
  onTestFinished(() => void stream.child.kill());
  await stream.printed('\n10\n');
  async function expectWhole() {
    await box.files.write('go', '');
    const { code, stdout, stderr } = await stream.done;
    expect({ code, whole: stdout === lines(200_000), stderr }).toMatchObject({ code: 0, whole: true });
    expect((await box.exec('curl -sS --retry 5 --retry-all-errors https://api.example.test')).stdout).toBe('none');
  }
  return { stream, expectWhole };
}

test('when a replica is killed in the middle of a stream, the other serves the rest, and no byte twice', async () => {
  const { stream, expectWhole } = await streaming();
  const victim = server.front.serving('/execs');
  // The server itself, with no time to tidy up. Its pod goes too, so that only the other can take over.
  await kubectl(namespace, 'exec', victim, '--', 'pkill', '-KILL', '--parent', '1').catch(() => {});
  await kubectl(namespace, 'delete', 'pod', victim, '--wait=false');
  expect(await server.front.refresh()).not.toContain(victim);

  const before = stream.text('stdout').length;
  await expect.poll(() => stream.text('stdout').length).toBeGreaterThan(before + 50);
  expect(server.front.serving('/execs')).not.toBe(victim);
  await expectWhole();
  await expect.poll(() => readyReplicas(namespace)).toHaveLength(2);
});

test('a rolling upgrade replaces both replicas under a running command', { tags: 'full' }, async () => {
  const [{ expectWhole }, before] = [await streaming(), await readyReplicas(namespace)];
  const balancing = setInterval(server.front.refresh, 1000);
  await installChart(namespace, { settings: { 'max-runs': 5 } }).finally(() => clearInterval(balancing));
  expect((await server.front.refresh()).filter((name) => !before.includes(name))).toHaveLength(2);
  await expectWhole();
  const budget = JSON.parse(await kubectl(namespace, 'get', 'poddisruptionbudget/sandpen', '--output', 'json'));
  expect(budget.status).toMatchObject({ expectedPods: 2, desiredHealthy: 1 });
});
