import { mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/mcp.js';
import { useServer } from '../support/server.js';
import { writeTree } from '../support/skills.js';
import { useInternet } from '../support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);

describe.each(['stdio', 'http'])('over %s', (via) => {
  test('no tool opens a host or uses a secret that the set-up does not name', async () => {
    let visits = 0;
    const { port } = await internet.http((_, response) => response.end(`${++visits}`));
    const host = `far.example.test:${port}`;
    await server.client.vault.set('TOKEN', { value: 'hush', hosts: [host] });
    const [open, trusted] = [await server.box({ allow: [host] }), await server.box({ secrets: ['TOKEN'] })];
    await (await server.box()).promote({ name: 'wide', allow: [host] });

    const { call, refusal } = await connect(server, { via, setup: { allow: 'other.example.test' } });
    expect((await call('run_command', { command: `curl -s http://${host}` })).refused).toMatchObject([{ port }]);
    for (const settings of [
      { allow: [host] },
      { allow: ['*'] },
      { allow: ['other.example.test:22'] },
      { secrets: ['TOKEN'] },
      { environment: 'wide' },
      { repo: `http://${host}/app.git` },
      { image: `${host}/app` },
    ])
      expect(await refusal('create_box', settings)).toContain('Only a person can allow it');
    expect(await refusal('run_command', { box: open.id, command: 'true' })).toContain(`--allow '${host}'`);
    expect(await refusal('fork_box', { box: trusted.id })).toContain('--secret TOKEN');
    expect(visits).toBe(0);
  });

  test('what the set-up names is open, and is closed again without it', async () => {
    const { port } = await internet.http((_, response) => response.end('reached'));
    const host = `near.example.test:${port}`;
    const command = `curl -sf http://${host}`;
    const { call } = await connect(server, { via, setup: { allow: `*.example.test:${port}` } });
    const { id } = await call('create_box', { allow: [host] });
    for (const box of [undefined, id]) expect((await call('run_command', { box, command })).stdout).toBe('reached');

    const plain = await connect(server, { via });
    expect((await plain.call('run_command', { command })).stdout).toBe('');
    // A person may widen the client's own box, or make any box its own.
    await (await server.client.boxes.get((await plain.call('get_box')).id)).setNetwork({ allow: [host] });
    const [fork] = (await plain.call('fork_box')).items;
    expect((await plain.call('run_command', { box: fork.id, command })).stdout).toBe('reached');
    const named = await connect(server, {
      via,
      setup: { box: (await server.box({ name: 'lent', allow: [host] })).name },
    });
    expect((await named.call('run_command', { command })).stdout).toBe('reached');
  });

  test('no tool copies files of the host unless a folder is named', async () => {
    const { tools } = await connect(server, { via });
    expect(tools.filter(({ inputSchema }) => 'local' in inputSchema.properties)).toEqual([]);
  });
});

test("a box's added headers, and the ranges that the own box is denied, count too", async () => {
  const headers = { 'api.example.test': { authorization: 'hush' } };
  const signed = await server.box({ allow: ['api.example.test'], headers });
  await server.box({ name: 'fenced', allow: ['*'], deny: ['192.0.2.0/24'] });
  const { call, refusal } = await connect(server, { setup: { box: 'fenced', allow: 'api.example.test' } });
  expect(await refusal('get_box', { box: signed.id })).toContain('--box NAME');
  expect(await refusal('create_box', { allow: ['*'] })).toContain('Only a person can allow it');
  const [fork] = (await call('fork_box')).items;
  expect((await call('get_box', { box: fork.id })).deny).toEqual(['192.0.2.0/24']);
});

test('copies stay inside the folder that was named, whatever links a box sends', async () => {
  const top = writeTree(mkdtempSync(join(server.folder, 'top-')), { 'shared/src/a': 'a', 'private/canary': 'canary' });
  const [shared, outside] = [join(top, 'shared'), join(top, 'private')];
  const { call, refusal } = await connect(server, { via: 'stdio', setup: { files: shared, upload: shared } });
  await call('upload', { local: 'src', path: 'src' });
  await call('upload', { local: join(shared, 'src/a'), path: 'b' });
  const command = `cat src/a b; ls src; ln -s ${outside} src/link; mkdir link; echo x | tee src/new link/canary >/dev/null`;
  expect((await call('run_command', { command })).stdout).toBe('aaa\n');
  await call('download', { path: 'src', local: 'src' });
  await call('download', { path: 'b', local: 'out/b' });
  expect(['src/new', 'out/b'].map((path) => readFileSync(join(shared, path), 'utf8'))).toEqual(['x\n', 'a']);

  for (const local of ['../private/canary', join(outside, 'canary'), 'src/link/canary', 'src/link/new', 'src/link'])
    for (const tool of ['upload', 'download']) expect(await refusal(tool, { local, path: 'b' })).toContain('forbidden');
  await call('download', { path: 'link', local: 'src' });
  expect(await refusal('download', { path: 'b', local: 'src' })).toContain('is a folder');
  expect([readdirSync(outside), readFileSync(join(outside, 'canary'), 'utf8')]).toEqual([['canary'], 'canary']);
});

test("a folder's credentials stay out of the box, and the model is told", async () => {
  const files = { '.gitignore': '.env', '.env': 'A=canary' };
  const shared = writeTree(mkdtempSync(join(server.folder, 'shared-')), files);
  const { call } = await connect(server, { via: 'stdio', setup: { box: 'filtered', files: shared, upload: shared } });
  expect((await call('upload', { local: '.', path: 'copy' })).left_out).toEqual([{ path: '.env', what: 'file' }]);
  expect((await call('run_command', { command: 'ls .env .gitignore copy/.env' })).stdout).toBe('.gitignore\n');
});

test('a parameter of /mcp that takes one value is refused when it is given twice', async () => {
  const { status, text } = await server.http('POST', '/mcp?environment=a&environment=b', { body: {} });
  expect([status, text]).toEqual([400, expect.stringContaining('given twice')]);
});
