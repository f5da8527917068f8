import { mkdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { buildImage, hasRegistry, pushImage, tarOfFolder } from './support/images.js';
import { succeed } from './support/processes.js';
import { startRegistry } from './support/registry.js';
import { useServer } from './support/server.js';
import { gitOverHttp, useInternet } from './support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
const root = join(server.folder, 'far');
const VALUE = 'the-real-token';

beforeAll(async () => {
  mkdirSync(root);
  const make = `mkdir package; echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
    echo 'module.exports = 42' >package/index.js; tar czf answer.tgz package
    git init -qb main work; cd work; git config user.name t; git config user.email t@example.com
    echo '{"dependencies": {"answer": "1"}, "scripts": {"test": "node test.js"}}' >package.json
    echo 'console.log("the answer is", require("answer"))' >test.js; echo node_modules >.gitignore
    git add .; git commit -qm first; git branch other; git clone -q --bare . ../app.git`;
  await succeed(['sh', '-ec', make], { cwd: root });
});

/** It answers nothing until `opened` resolves. */
async function privateRepo(opened = Promise.resolve()) {
  const serve = gitOverHttp(root, (sent) => sent === `Basic ${btoa(`x-access-token:${VALUE}`)}`);
  const { port } = await internet.https((request, response) => void opened.then(() => serve(request, response)));
  await server.client.vault.set('GIT_TOKEN', { value: VALUE, hosts: ['git.example.test'] });
  return `https://git.example.test:${port}/app.git`;
}

test('a clone has its branch and no token, and later fetches work', async () => {
  const box = await server.box({ repo: `${await privateRepo()}#other`, secrets: ['GIT_TOKEN'] });
  expect(await box.exec('git fetch -q && git branch --show-current')).toMatchObject({
    exit_code: 0,
    stdout: 'other\n',
  });
  expect(await box.files.readText('.git/config')).not.toMatch(/the-real-token|placeholder/);
});

test("a clone that fails leaves no box, and gives git's own words", async () => {
  const url = await privateRepo();
  const failures = [
    [['--repo', url], 'could not read Username'],
    [['--repo', `${url}#nowhere`, '--secret', 'GIT_TOKEN'], 'Remote branch nowhere not found'],
    [['--repo', url.replace('//', `//me:${VALUE}@`)], 'holds a password'],
    [['--repo', url.replace('//', `//ghp_${VALUE}@`)], 'holds a password or token'],
    [['--repo', 'git@example.com:team/app.git'], 'HTTP or HTTPS URL'],
  ];
  for (const [flags, words] of failures) {
    const { code, stderr } = await server.cli(['box', 'create', ...flags]);
    expect([code > 0, stderr, stderr.includes(VALUE)]).toEqual([true, expect.stringContaining(words), false]);
  }
  expect((await server.client.boxes.list()).items).toEqual([]);
});

/** Kills the server as soon as it has recorded the request's box, which git cannot yet have filled. Nobody asks again. */
async function cutShort(path: string, body: object, branch: string) {
  let open = () => {};
  const repo = `${await privateRepo(
    new Promise((resolve) => {
      open = resolve;
    }),
  )}#${branch}`;
  // A box with no place in the pool starts slowly enough to be caught at it.
  await server.kill('SIGTERM');
  await server.start([...internet.flags, '--pool-size', '0']);
  const asking = server.http('POST', path, { body: { ...body, repo, secrets: ['GIT_TOKEN'] } }).catch(() => 'cut');
  await expect.poll(boxes, { interval: 1 }).toHaveLength(1);
  await server.kill();
  expect(await asking).toBe('cut');
  await server.start(internet.flags);
  open();
}

const boxes = async () => (await server.client.boxes.list()).items;

test('a box whose server died before its clone gets it from the next', { tags: 'slow' }, async () => {
  await cutShort('/v1/boxes', { name: 'orphan' }, 'other');
  await using box = await server.client.boxes.get('orphan');
  await expect
    .poll(async () => (await box.exec('git branch --show-current')).stdout, { interval: 500 })
    .toBe('other\n');
});

test('if that clone fails, the box goes', { tags: 'slow' }, async () => {
  await cutShort('/v1/boxes', {}, 'nowhere');
  await expect.poll(boxes).toEqual([]);
});

test('a session that is connected to again waits for that clone', { tags: 'slow' }, async () => {
  await cutShort('/v1/sessions', { client_id: 'again' }, 'other');
  const { body } = await server.http('POST', '/v1/sessions', { body: { client_id: 'again' } });
  await using box = await server.client.boxes.get(body.box_id);
  expect(await box.files.readText('test.js')).toContain('the answer is');
});

/** A Debian image made of this host's own git, Node and npm, with the libraries that they need. */
async function toolsImage() {
  const npm = realpathSync((await succeed(['sh', '-c', 'command -v npm'])).trim());
  const programs = ['sh', 'bash', 'env', 'git']
    .map((name) => `/usr/bin/${name}`)
    .concat(process.execPath, '/usr/lib/git-core/git-remote-http');
  const libraries = (await succeed(['ldd', ...programs])).match(/\/\S+(?= \(0x)/g);
  const stage = join(root, 'image');
  const script = `mkdir -p usr/bin usr/lib usr/lib64 opt; ln -s usr/bin usr/lib usr/lib64 .; npm=$1 node=$2; shift 2
    for file; do mkdir -p ".$(dirname $file)"; cp -L $file .$file; done; cp -r "$npm" opt/npm; rm -f opt/npm/npmrc
    [ -e bin/node ] || cp $node bin/node; ln -s /opt/npm/bin/npm-cli.js bin/npm; cd usr/lib/git-core
    ln -s git-remote-http git-remote-https; ln -s /usr/bin/git .; mkdir -p ../../share/git-core/templates`;
  mkdirSync(stage);
  await succeed(
    ['sh', '-ec', script, 'sh', join(npm, '../..'), process.execPath, ...new Set([...programs, ...libraries])],
    { cwd: stage },
  );
  return buildImage([tarOfFolder(stage)], { compression: 'none' });
}

test('from a pulled image and a private repo, to five boxes that need no install, and a push after a restart', {
  tags: 'slow',
}, async ({ skip }) => {
  skip(!hasRegistry, 'docker-registry is not installed');
  const image = await pushImage((await startRegistry()).host, 'tools:1', await toolsImage());
  const packages = await internet.https(({ url, headers }, response) => {
    const versions = {
      '1.0.0': { name: 'answer', version: '1.0.0', dist: { tarball: `https://${headers.host}/answer.tgz` } },
    };
    response.end(
      url.endsWith('.tgz') ? readFileSync(join(root, 'answer.tgz')) : JSON.stringify({ name: 'answer', versions }),
    );
  });
  const registry = `npm.example.test:${packages.port}`;
  const sandpen = async (line: string, ...more: string[]) => {
    const { code, stdout, stderr } = await server.cli([...line.split(' '), ...more]);
    expect(code, stderr).toBe(0);
    return stdout;
  };

  await sandpen(`image pull ${image}`);
  await sandpen(
    `box create --name base --image ${image} --repo ${await privateRepo()} --secret GIT_TOKEN --allow ${registry}`,
  );
  await sandpen(`box exec base -- npm install --no-audit --registry https://${registry}`);
  await sandpen('box promote base --name app');
  packages.server.close();
  const names = [1, 2, 3, 4, 5].map((number) => `agent${number}`);
  await Promise.all(names.map((name) => sandpen(`box create --name ${name} --environment app --secret GIT_TOKEN`)));
  for (const output of await Promise.all(names.map((name) => sandpen(`box exec ${name} -- npm test`)))) {
    expect(output).toContain('the answer is 42');
  }

  await sandpen('box stop agent1');
  await server.kill('SIGTERM');
  await server.start(internet.flags);
  await sandpen('box wake agent1');
  await sandpen(
    'box exec agent1 -- sh -ec',
    'git add .; git -c user.name=a -c user.email=a@example.com commit -qm pushed; git push -q',
  );
  expect(await succeed(['git', '-C', join(root, 'app.git'), 'log', '-1', '--format=%s'])).toBe('pushed\n');
});
