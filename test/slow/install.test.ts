import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { launch, succeed } from '../support/processes.js';
import { CHECKOUT, freshInstallation } from '../support/server.js';

// These install what was last committed, and need the npm registry.

function fresh() {
  const place = freshInstallation();
  const env = { ...process.env, SANDPEN_HOME: place.home, SANDPEN_PORT: '0' };
  const sh = (script: string, more = {}) =>
    succeed(['bash', '-euo', 'pipefail', '-c', script], { cwd: place.folder, env: { ...env, ...more } });
  return { place, env, sh };
}

test("from a fresh clone, a real package's tests run in a box, and then for an agent that loses its client", async () => {
  const { place, env, sh } = fresh();
  await sh(`git clone -q ${CHECKOUT} clone; npm pack -s minimist@1.2.8; tar xf minimist-*.tgz; cd package
    npm pkg delete devDependencies; npm install -s --ignore-scripts tape@5`);
  const suite = 'node_modules/.bin/tape "test/*.js"';
  const passed = /# pass +1\d\d\n\n# ok/;

  const first = await launch(['./sandpen', 'run', '--upload', '../package', '--', 'sh', '-c', suite], {
    cwd: join(place.folder, 'clone'),
    env,
  }).done;
  expect(first).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(passed),
    stderr: expect.stringContaining('installing'),
  });
  expect(await sh('clone/sandpen --version 2>&1', { npm_config_registry: 'http://127.0.0.1:1' })).toMatch(
    /^\d+\.\d+\.\d+\n$/,
  );

  const [{ url }, { token }] = [
    await place.json(['server', 'status']),
    await place.json(['token', 'create', '--scope', 'sessions:write']),
  ];
  const agent = {
    SANDPEN_HOME: join(place.folder, 'agent'),
    npm_config_prefix: place.folder,
    PATH: `${place.folder}/bin:${env.PATH}`,
  };
  await sh(
    `eval "$(curl -s ${url}/sandpen-skill.md | grep -m1 '^npm install')"
    sandpen --profile agent init --yes --api-url ${url} --bootstrap-token ${token} --timeout 600
    sandpen session connect --client-id suite --upload package`,
    agent,
  );
  const client = launch(['sandpen', 'session', 'exec', '--', 'sh', '-c', `echo begun; sleep 1; ${suite}`], {
    env: agent,
  });
  await client.printed('begun');
  client.child.kill('SIGKILL');

  const result = JSON.parse(
    await sh('sandpen session connect --client-id suite >&2; sandpen session logs --follow --json', agent),
  );
  expect(result).toMatchObject({ exit_code: 0, stdout: expect.stringMatching(passed) });
  expect(JSON.parse(await sh('sandpen session stop --json', agent)).state).toBe('completed');
});

test('a tarball packed from a git URL installs globally, and runs a box', async () => {
  const { sh } = fresh();
  await sh(`npm pack -s git+file://${CHECKOUT}; npm install -s -g --prefix "$PWD" ./sandpen-*.tgz`);
  expect(await sh('bin/sandpen run -- echo installed')).toBe('installed\n');
});

test('a tarball packed in the checkout gives a project the SDK, with types that hold', async () => {
  const { place, sh } = fresh();
  mkdirSync(join(place.folder, 'app'));
  writeFileSync(
    join(place.folder, 'app/main.mts'),
    `import { Sandpen } from 'sandpen';
    await using box = await new Sandpen().boxes.create();
    const { stdout } = await box.exec(['node', '-p', '6 * 7']);
    // @ts-expect-error It is a string.
    stdout satisfies number;
    console.log(stdout.trim());`,
  );
  await sh(
    `npm pack -s --ignore-scripts ${CHECKOUT}; cd app; npm init -y; npm install -s ../sandpen-*.tgz @types/node@20`,
  );
  const compile = `${CHECKOUT}/node_modules/.bin/tsc --strict --module nodenext --target es2022 --lib esnext --types node main.mts`;
  expect(await sh(`cd app; ${compile}; node main.mjs`)).toBe('42\n');
});
