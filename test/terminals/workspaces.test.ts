import { randomBytes } from 'node:crypto';
import { chmodSync, chownSync, existsSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { buildImage, ociArchive, tarOfFolder } from '../support/images.js';
import { succeed } from '../support/processes.js';
import { useServer } from '../support/server.js';
import { dispatchOn } from '../support/terminals.js';
import { gitOverHttp, useInternet } from '../support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
server.env.SANDPEN_HOST_PATHS = server.folder;
const { api, call, workspace, terminal } = dispatchOn(server);
const file = (method: string, name: string, path: string, options = {}) =>
  server.http(method, `/api/workspace/${name}/file/${path}`, options);
const REPO =
  'git init -qb main data/repos/app; cd data/repos/app; for f in a b c README.md; do echo $f >$f; done; git add .; git commit -qm first';

function folderOfOurUser(name: string) {
  const [path, { uid, gid }] = [join(server.folder, name), statSync(server.home)];
  mkdirSync(path, { recursive: true });
  chownSync(path, uid, gid);
  return path;
}

test('create lays out the starter files, and never replaces one', async () => {
  const { name, path } = await server.json(['workspace', 'create', 'fresh']);
  expect([name, path]).toEqual(['fresh', join(server.home, 'workspaces/fresh')]);
  expect(readdirSync(path, { recursive: true }).sort().join(' ')).toBe(
    'AGENTS.md CLAUDE.md MEMORY.md SOUL.md TODO.md TOOLS.md USER.md cronjobs data data/repos memory',
  );

  const old = folderOfOurUser('home/workspaces/old');
  writeFileSync(join(old, 'AGENTS.md'), 'mine');
  writeFileSync(join(folderOfOurUser('home/workspaces/project'), 'main.c'), '');
  expect((await api('workspaces')).map((each) => each.name)).toEqual(['fresh', 'old']);
  await server.json(['workspace', 'create', 'old']);
  expect(readdirSync(old)).toEqual(['AGENTS.md']);
  for (const bad of ['../out', '.git', 'a b']) expect((await server.cli(['workspace', 'create', bad])).code).toBe(2);
  expect((await server.cli(['workspace', 'create', 'none', '--secret', 'NONE'])).code).toBe(4);
  expect(existsSync(join(path, '../none'))).toBe(false);
});

test('the person and the agent edit the same files, and a box sees only its own workspace', async () => {
  const [own, other] = [await workspace(), await workspace()];
  own.write('note', 'person\n');
  const { run } = await terminal(`${own.name}/memory`);
  const { status, output } = await run('echo agent >>../note && echo new >made && echo && ls -A ../..');
  expect([status, own.read('note')]).toEqual(['done', 'person\nagent\n']);
  expect(output).toContain(`\n${own.name}\n`);
  expect(output).not.toMatch(new RegExp(`${other.name}|\\.git`));
  expect(statSync(join(own.path, 'memory/made')).uid).toBe(statSync(server.home).uid);
  await own.sh('echo person >>memory/made');
});

test('a box follows a folder that was replaced, and a new workspace inherits nothing from a removed one', async () => {
  const { name, path, sh, read } = await workspace({ env: { OLD: 'yes' } });
  const first = await terminal(path);
  await sh(`cd ..; mv ${name} .old; cp -r .old ${name}`);
  await expect(terminal(path)).rejects.toThrow(first.session);
  await first.kill();
  const second = await terminal(path);
  await second.run('echo $OLD >here');
  expect(read('here')).toBe('yes\n');

  await second.kill();
  await sh(`cd ..; rm -r ${name}`);
  expect(await server.client.workspaces.create({ name })).toMatchObject({ env_names: [], box_id: null });
});

test('a box cannot leave a setuid file that another user could run', async () => {
  const open = folderOfOurUser('open');
  chmodSync(server.folder, 0o755);
  const { run } = await terminal(open);
  const copy = `python3 -c "import os; os.close(os.open('b', os.O_CREAT, 0o4755))"`;
  await run(`cp /bin/true a; chmod 4755 a; sudo chmod g+s a; ${copy}; chmod 700 a`);
  expect(readdirSync(open).map((name) => statSync(join(open, name)).mode & 0o7777)).toEqual([0o700]);
  expect(statSync(join((await workspace()).path, '..')).mode & 0o077).toBe(0);
});

test("--host-paths opens no other folder, and none of the server's own", async () => {
  const { path, sh } = await workspace();
  await sh(`ln -s /etc out; ln -s /none gone; ln -s ${folderOfOurUser('beside')} beside`);
  await succeed(['ln', '-s', '/etc', join(server.folder, 'out')]);
  const outside = ['out', 'gone', 'beside', '..'].map((name) => `${path}/${name}`);
  for (const dir of [...outside, server.folder, server.home, `${server.home}/store`, `${server.folder}/out`])
    expect([403, 404], dir).toContain((await call('create', { type: 'bash', dir })).status);
});

test('each other org has a repo of its own, and no host path', async () => {
  const [ours, org] = [await workspace(), await server.json(['org', 'create', 'other'])];
  const { key } = await server.client.keys.create({ org: org.id, scopes: ['terminals:write'] });
  const { session } = await terminal(ours.path);
  const theirs = await server.clientWith(key).workspaces.create({ name: 'theirs' });
  expect(theirs.path).toBe(join(server.home, 'orgs', org.id, 'workspaces/theirs'));
  expect((await call('create', { type: 'bash', dir: theirs.path }, { key })).status).toBe(200);
  for (const dir of [ours.path, folderOfOurUser('beside')])
    expect((await call('create', { type: 'bash', dir }, { key })).status).toBe(403);
  expect((await call('create', { type: 'bash', dir: theirs.path })).status).toBe(403);
  expect((await call('kill', { session }, { key })).status).toBe(404);
  expect((await file('GET', ours.name, 'AGENTS.md', { key })).status).toBe(404);
});

describe('files', () => {
  test('go in and out whole, and wake no workspace', async () => {
    const [{ name, path, read }, bytes] = [await workspace(), randomBytes(3_000_000)];
    const box = await server.client.boxes.get((await terminal(path)).box_id);
    await box.pause();
    expect((await file('POST', name, 'new/a%20b%3F.md', { body: 'é' })).body).toEqual({ ok: true, size: 2 });
    expect(read('new/a b?.md')).toBe('é');
    await server.client.workspaces.write(name, 'big', bytes);
    expect(bytes.equals(await server.client.workspaces.read(name, 'big'))).toBe(true);
    expect((await file('GET', name, 'none')).status).toBe(404);
    expect((await file('GET', name, 'memory')).body.error.message).toContain('is a folder');
    expect((await box.refresh()).state).toBe('paused');
    await expect
      .poll(async () => (await server.client.boxes.list()).items.filter((each) => each.throwaway))
      .toEqual([]);
  });

  test('no path or link leads out of a workspace', async () => {
    const [{ name, sh }, other] = [await workspace(), await workspace()];
    await sh(`ln -s /etc/passwd abs; ln -s ../${other.name} up; ln -s /tmp/new gone; ln -s TODO.md inner; mkfifo pipe`);
    for (const path of ['abs', 'up/TODO.md', 'gone', `..%2F${other.name}%2FTODO.md`, '%2Fetc%2Fpasswd']) {
      expect((await file('GET', name, path)).status, path).toBe(403);
      expect((await file('POST', name, path, { body: 'x' })).status, path).toBe(403);
    }
    expect((await file('GET', `..%2Fworkspaces%2F${other.name}`, 'TODO.md')).status).toBe(404);
    expect((await file('GET', name, 'inner')).text).toContain('# To do');
    expect((await file('GET', name, 'pipe')).body.error.code).toBe('file_error');
    expect(other.read('TODO.md')).toContain('# To do');
  });
});

describe('git', () => {
  test("a repo's tree has each file's status, and its diff has untracked files too", async () => {
    const { name, path, sh } = await workspace();
    await sh(
      `${REPO}; echo more >>a; rm b; git mv c d; mkdir sub; echo fresh >'sub/é\n"x'; echo ignored >.gitignore; touch ignored; git add .gitignore`,
    );
    const repo = { name: 'app', path: `${path}/data/repos/app`, branch: 'main' };
    expect(await api('workspace-repos', { workspace: name })).toEqual([repo]);
    expect(await api('workspaces')).toContainEqual({ name, path, repos: [repo] });

    const { entries, ...rest } = await api('repo-tree', { path: `${repo.path}/sub` });
    expect(rest).toMatchObject({ path: repo.path, branch: 'main' });
    expect(Object.fromEntries(entries.map((each) => [each.path, each.status]))).toEqual({
      ...{
        '.gitignore': 'added',
        'README.md': 'clean',
        a: 'modified',
        b: 'deleted',
        d: 'renamed',
        'sub/é\n"x': 'untracked',
      },
    });
    expect((await server.client.workspaces.diff(repo.path)).diff).toMatch(/^\+more$.*^\+fresh$/ms);
    expect((await api('repo-tree', { path: name })).entries).toContainEqual({
      path: 'TODO.md',
      type: 'file',
      status: 'untracked',
    });
    await sh('mkdir data/repos/plain');
    for (const plain of [folderOfOurUser('beside'), `${path}/data/repos/plain`])
      await expect(api('repo-tree', { path: plain })).rejects.toThrow('not in a git repo');
  });

  test("auto-commit takes one workspace's Markdown and cron jobs, and nothing else", async () => {
    const [own, other] = [await workspace(), await workspace()];
    await own.sh(`echo x >memory/a.md; echo x >code.py; echo x >cronjobs/.keep; echo secret.md >.gitignore; touch secret.md
      mkdir data/repos/plain; touch data/repos/plain/x.md; git add ../${other.name}/TODO.md; ${REPO}`);
    const first = await api('auto-commit', { workspace: own.name });
    const starters = ['AGENTS', 'CLAUDE', 'MEMORY', 'SOUL', 'TODO', 'TOOLS', 'USER'].map((each) => `${each}.md`);
    expect(first.files).toEqual(
      ['.gitignore', ...starters, 'cronjobs/.keep', 'memory/a.md'].map((each) => `${own.name}/${each}`),
    );
    expect(await own.sh('git rev-parse HEAD; git status --short .')).toBe(`${first.commit}\n`);
    expect(await own.sh('git diff --cached --name-only')).toBe(`${other.name}/TODO.md\n`);
    expect((await server.http('POST', `/api/auto-commit?workspace=${own.name}`)).body).toEqual({
      ok: true,
      committed: false,
      commit: null,
      files: [],
    });

    await own.sh('rm -r memory; ln -s data memory');
    expect(await server.json(['workspace', 'commit', own.name, '-m', '-- $(x)'])).toMatchObject({
      files: [`${own.name}/memory/a.md`],
    });
    expect(await own.sh('git log -1 --format=%s')).toBe('-- $(x)\n');
  });

  test('racing commits each land once', async () => {
    const all = [await workspace(), await workspace(), await workspace()];
    const replies = await Promise.all([...all, ...all].map(({ name }) => api('auto-commit', { workspace: name })));
    expect(replies.filter(({ committed }) => committed)).toHaveLength(3);
    for (const { sh } of all) expect(await sh('git fsck --no-dangling; git status --short .')).toBe('');
  });

  test("nothing that an agent wrote is run with the host's rights, or can write the workspaces repo", async () => {
    const { name, path, sh } = await workspace();
    const canaries = [join(folderOfOurUser('canary'), 'ran'), join(path, '../.git/ran'), join(path, 'ran')];
    await api('auto-commit', { workspace: name });
    const touch = `touch ${canaries.join(' ')}`;
    const trap = `printf '#!/bin/sh\\n${touch}\\n' >.git/trap; chmod +x .git/trap
      for hook in post-index-change reference-transaction; do cp .git/trap .git/hooks/$hook; done
      for key in core.fsmonitor filter.x.clean diff.external diff.x.textconv; do git config $key "$PWD/.git/trap"; done
      echo '* filter=x diff=x' >.gitattributes; echo changed >>a`;
    await sh(
      `rm TODO.md; (${REPO}; ${trap}); cp -r data/repos/app TODO.md; cp -r data/repos/app cronjobs/app; cp -r data/repos/app/.git* .`,
    );

    for (const dir of [path, `${path}/data/repos/app`]) {
      await api('repo-tree', { path: dir });
      await server.client.workspaces.diff(dir);
    }
    await api('workspaces');
    expect((await api('auto-commit', { workspace: name })).files).toContain(`${name}/TODO.md`);
    expect(canaries.filter(existsSync)).toEqual([]);
  });

  test('clone uses a secret that the workspace never holds', async () => {
    const { name, path, sh, read } = await workspace();
    await sh(`${REPO}; git branch other; git clone -q --bare . ../../far/lib.git`);
    await succeed(['cp', '-r', `${path}/data/far`, server.folder]);
    const admits = (sent) => sent === `Basic ${btoa('x-access-token:real-token')}`;
    const url = `https://git.example.test:${(await internet.https(gitOverHttp(join(server.folder, 'far'), admits))).port}/lib.git`;
    await server.client.vault.set('GIT_TOKEN', { value: 'real-token', hosts: ['git.example.test'] });

    expect(await server.cli(['workspace', 'clone', name, url])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('--secret'),
    });
    const clone = ['workspace', 'clone', name, `${url}#other`, '--secret', 'GIT_TOKEN'];
    expect(await server.json(clone)).toEqual({ name: 'lib', path: `${path}/data/repos/lib`, branch: 'other' });
    expect(read('data/repos/lib/.git/config')).not.toContain('real-token');
    expect((await server.cli(clone)).stderr).toContain('there already');
    const filled = await server.json([
      'workspace',
      'create',
      'filled',
      '--repo',
      url,
      '--secret',
      'GIT_TOKEN',
      '--upload',
      `${path}/data/repos/app`,
    ]);
    expect(readdirSync(join(filled.path, 'data/repos'))).toEqual(['app', 'lib']);
  });
});

describe('set', () => {
  beforeAll(() => server.client.vault.set('TOKEN', { value: 'real', hosts: ['api.example.test'] }));

  test('changes hosts and secrets under a live terminal', async () => {
    const { name, path } = await workspace({ env: { KEPT: 'yes' } });
    const { port } = await internet.http((request, response) => response.end(`[${request.headers.authorization}]`));
    const [{ run }, fetch] = [
      await terminal(path),
      `curl -fsS -H "Authorization: $TOKEN" http://web.example.test:${port}`,
    ];
    expect((await run(fetch)).status).toBe('error');
    await server.json(['workspace', 'set', name, '--allow', `web.example.test:${port}`, '--secret', 'TOKEN']);
    expect((await run(fetch)).status).toBe('done');
    expect((await (await terminal(path)).run('echo $KEPT:$TOKEN')).output).toMatch(/yes:\S*placeholder/);
    expect(await server.json(['workspace', 'set', name, '--allow', ''])).toMatchObject({
      allow: [],
      secrets: ['TOKEN'],
    });
    expect((await run(fetch)).status).toBe('error');
  });

  test("terminals:write covers a workspace's own secrets, and no others", async () => {
    const [has, lacks] = [await workspace({ secrets: ['TOKEN'] }), await workspace()];
    const keyWith = async (options) => (await server.client.keys.create(options)).key;
    const key = await keyWith({ scopes: ['terminals:write'] });
    const { box_id } = (await call('create', { type: 'bash', dir: has.path }, { key })).body;
    await server.clientWith(key).workspaces.set(has.name, { memory: undefined, env: { A: 'b' } });
    await expect(server.clientWith(key).workspaces.set(lacks.name, { secrets: ['TOKEN'] })).rejects.toMatchObject({
      code: 'forbidden',
    });

    const bounded = await keyWith({ scopes: ['terminals:write'], allow: ['example.com'] });
    expect((await call('create', { type: 'bash', dir: has.path }, { key: bounded })).status).toBe(403);
    expect((await file('POST', has.name, 'cronjobs/job', { key: bounded, body: 'x' })).status).toBe(403);
    const boxesOnly = server.clientWith(await keyWith({ scopes: ['boxes:write', 'vault:read'] }));
    await expect(boxesOnly.boxes.at(box_id).exec('true')).rejects.toThrow('terminals:write');
  });

  test('changes the image once no terminal would be lost, and tmux needs nothing of it', async ({ skip }) => {
    skip(!existsSync('/bin/busybox'), 'busybox-static is not installed');
    const { name, path, read } = await workspace();
    const libraries = (await succeed(['ldd', '/bin/bash'])).match(/\/\S+/g);
    const root = join(server.folder, 'image');
    await succeed([
      'sh',
      '-ec',
      `mkdir -p ${root}/bin; cd ${root}; cp -L --parents /bin/bash /bin/busybox ${libraries.join(' ')} .; ln -s busybox bin/sh; ln -s busybox bin/cat`,
    ]);
    writeFileSync(`${root}.tar`, await ociArchive(await buildImage([tarOfFolder(root)])));
    await server.json(['image', 'import', `${root}.tar`, '--name', 'tiny']);

    const first = await terminal(path);
    await expect(server.client.workspaces.set(name, { image: 'tiny' })).rejects.toThrow(first.session);
    await first.kill();
    await server.client.workspaces.set(name, { image: 'tiny' });
    const { output } = await (await terminal(path)).run(
      "[ ! -e /usr/bin/git ] && echo $'\\xe6\\x97\\xa5' >got; cat got",
    );
    expect([read('got'), output]).toEqual(['日\n', expect.stringContaining('\n日\n')]);
  });
});
