/** @module-tag full */
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { kubectl } from './support/kubectl.js';
import { WORKSPACES } from './support/release.js';
import { useCluster } from './support/use.js';

// Terminal dispatch, from the CLI and over HTTP. The tests build on each other, since each step starts a pod.

const server = useCluster();
beforeEach(({ skip }) => skip(!WORKSPACES.enabled, 'set SANDPEN_TEST_SHARED_CLASS to a ReadWriteMany StorageClass'));
const REPO = '/srv/sandpen/workspaces';

async function api(path: string, { key = server.env.SANDPEN_API_KEY, body = undefined as string | undefined } = {}) {
  const method = body === undefined ? 'GET' : 'POST';
  const reply = await fetch(`${server.front.url}/api/${path}`, {
    method,
    body,
    headers: { authorization: `Bearer ${key}` },
  });
  return { status: reply.status, text: await reply.text() };
}

async function run(line: string) {
  await server.text('terminal', 'send', 'shell', line, '--wait');
  return server.text('terminal', 'screen', 'shell');
}

test("a terminal works in its own workspace, which every replica sees, and sees no other org's or agent's", async () => {
  const org = await server.json('org', 'create', 'neighbours');
  const { key } = await server.json('key', 'create', '--org', org.id, '--scope', 'terminals:write');
  const theirs = server.spawn(['workspace', 'create', 'ada', '--json'], { env: { SANDPEN_API_KEY: key } }).done;
  expect((await server.json('workspace', 'create', 'ada')).path).toBe(`${REPO}/ada`);
  await server.text('workspace', 'create', 'bob');
  expect(JSON.parse((await theirs).stdout).path).toBe(`/srv/sandpen/orgs/${org.id}/workspaces/ada`);

  await server.text('terminal', 'new', 'bash', 'ada', '--name', 'shell');
  expect(await run('echo "é 日本" >>MEMORY.md; echo seen: $(ls -A .. ../..) in $PWD')).toMatch(
    new RegExp(`seen: \\.\\.: ada \\.\\./\\.\\.: workspaces in ${REPO}/ada\n`),
  );
  for (const replica of await server.front.refresh())
    expect(await kubectl(server.namespace, 'exec', replica, '--', 'cat', `${REPO}/ada/MEMORY.md`)).toContain('é 日本');
  expect((await api('workspace/ada/file/MEMORY.md', { key })).text).not.toContain('日本');
});

test('files are written and committed through helper boxes, and no link leads to another workspace', async () => {
  expect((await api('workspace/ada/file/memory/note.md', { body: 'from outside\n' })).status).toBe(200);
  expect(await run('cat memory/note.md; ln -s ../bob out')).toContain('from outside');
  const [escaped, { files }] = await Promise.all([
    api('workspace/ada/file/out/SOUL.md'),
    server.json('workspace', 'commit', 'ada'),
  ]);
  expect(escaped.status).toBe(403);
  expect(files).toContain('ada/memory/note.md');
  expect(files.filter((path) => !path.startsWith('ada/'))).toEqual([]);
});

test('a cron job that a box writes is run', async () => {
  await run(`printf 'schedule: */5 * * * * *\\ntype: bash\\n\\nrm cronjobs/once; touch ran\\n' >cronjobs/once`);
  expect(await run('until [ -e ran ]; do sleep 0.2; done; echo it $(ls ran)')).toContain('it ran');
});

test('an agent that the image lacks is refused, with the fix', async () => {
  expect((await server.cli('terminal', 'new', 'lazygit', 'ada')).stderr).toMatch(
    /The box's image has no lazygit.*\n.*workspace set NAME --image/,
  );
});

test('a lost pod ends its terminals, and a new one has the files', async () => {
  onTestFinished(async () => void (await server.cli('box', 'rm', 'workspace-ada')));
  const { metadata } = await server.podOf('workspace-ada');
  await kubectl(server.boxNamespace, 'delete', 'pod', metadata.name, '--wait=false');
  const monitor = async () => JSON.parse((await api('session-monitor?session=shell')).text);
  await expect.poll(async () => (await monitor()).status).toBe('error');
  await server.text('terminal', 'kill', 'shell');
  await server.text('terminal', 'new', 'bash', 'ada', '--name', 'shell');
  expect(await run('cat memory/note.md')).toContain('from outside');
});
