import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { launch } from '../support/processes.js';
import { CHECKOUT } from '../support/server.js';
import { skillsOn } from '../support/skills.js';
import { kubectl, run } from './support/kubectl.js';
import { useCluster } from './support/use.js';

// The four ways of working, from the CLI.

const server = useCluster();
const removeLater = (box: string) => onTestFinished(async () => void (await server.cli('box', 'rm', box)));

test('an agent enrols, loses its pod in the middle of a session, and finds its files again', async () => {
  const { token } = await server.json('token', 'create');
  const env = { SANDPEN_API_URL: undefined, SANDPEN_API_KEY: undefined };
  const agent = (...args: string[]) => server.spawn(['--profile', 'agent', ...args], { env });
  const json = async (...args: string[]) => JSON.parse((await agent('--json', ...args).done).stdout);
  expect((await agent('init', '--yes', '--api-url', server.front.url, '--bootstrap-token', token).done).code).toBe(0);
  const { id, box_id } = await json('session', 'connect', '--client-id', 'agent-1');
  const { metadata } = await server.podOf(box_id);

  const command = agent('session', 'exec', '--', 'sh', '-c', 'echo kept >note; echo begun; sleep 600');
  await command.printed('begun');
  await kubectl(server.boxNamespace, 'delete', 'pod', metadata.name, '--wait=false');
  expect(await command.done).toMatchObject({ code: 125, stderr: expect.stringContaining('Its pod was deleted.') });
  expect(await json('session', 'wait', '--state', 'paused')).toMatchObject({
    reason: 'Its box failed, and its files are kept. Its pod was deleted.',
  });

  expect(await json('session', 'connect', '--client-id', 'agent-1', '--resume-paused')).toMatchObject({
    id,
    state: 'running',
  });
  expect((await agent('session', 'exec', '--', 'cat', 'note').done).stdout).toBe('kept\n');
  expect((await json('session', 'stop')).state).toBe('completed');
});

test('skills run in a pipeline, from one stored object to another', { tags: 'full' }, async () => {
  for (const skill of ['csv-to-json', 'query-rows', 'markdown-table'])
    await server.text('skill', 'import', join(CHECKOUT, 'examples', skill));
  const { key } = await server.json('storage', 'put', join(CHECKOUT, 'examples/data/ubuntu-releases.csv'));
  const steps = ['csv-to-json', 'query-rows:where=version~LTS,columns=codename', 'markdown-table'];
  const { output_key } = await server.json(
    'sandbox',
    'pipe',
    '--input-key',
    key,
    ...steps.flatMap((step) => ['--step', step]),
  );
  expect(await server.text('storage', 'get', '--key', output_key)).toMatch(/\| Jammy Jellyfish +\|/);
});

test("a skill's dependencies are installed in one pod, and used in another", async () => {
  const { add, run } = skillsOn(server);
  const skill = await add(
    'needy',
    { entry: 'node {skill}/main.js' },
    {
      'main.js': 'console.log(require("greeting"))',
      'package.json': JSON.stringify({ dependencies: { greeting: 'file:vendor' } }),
      '.npmrc': 'offline=true\nupdate-notifier=false\n',
      'vendor/package.json': '{"name": "greeting", "version": "1.0.0"}',
      'vendor/index.js': 'module.exports = "from npm"',
    },
  );
  expect(skill).toMatchObject({ warnings: [], dependencies: ['package.json'] });
  expect((await run('needy')).text).toBe('from npm\n');
});

test('a lasting box becomes an environment, whose boxes run on every node and are reached through the gate', {
  tags: 'full',
}, async () => {
  await server.text('box', 'create', '--name', 'source');
  removeLater('source');
  await server.text('box', 'exec', 'source', '--', 'sh', '-c', 'echo served >index.html');
  await server.text('box', 'stop', 'source');
  expect(await server.text('box', 'get', 'source')).toMatch(/keeps +only \/workspace and \/home\/user/);
  expect(await server.cli('box', 'promote', 'source', '--name', 'site')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('it holds only /workspace and /home/user'),
  });

  const nodes = (await run(['kubectl', 'get', 'nodes', '--output', 'jsonpath={.items[*].metadata.name}'])).split(' ');
  const seen = new Set<string>();
  // Only the test cluster is ours to cordon. On another, the scheduler chooses.
  for (const node of process.env.CLUSTER_TOOL ? nodes : [undefined]) {
    const others = node ? nodes.filter((each) => each !== node) : [];
    for (const other of others) await run(['kubectl', 'cordon', other]);
    const { id } = await server.json('box', 'create', '--environment', 'site').finally(async () => {
      for (const other of others) await run(['kubectl', 'uncordon', other]);
    });
    removeLater(id);
    seen.add((await server.podOf(id)).spec.nodeName);
    await server.text('box', 'exec', id, '--detach', '--', 'python3', '-m', 'http.server', '3000');
    const { url, ticket } = await server.json('box', 'url', id, '3000');
    const curl = ['curl', '-s', '--noproxy', '*', '-H', `Authorization: Bearer ${ticket}`, url];
    await expect.poll(async () => (await launch(curl).done).stdout).toBe('served\n');
  }
  expect(seen.size).toBe(process.env.CLUSTER_TOOL ? nodes.length : 1);
});

test('doctor finds no fault', async () => {
  expect((await server.json('doctor')).checks.filter(({ status }) => status !== 'ok')).toEqual([]);
});
