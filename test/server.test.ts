import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import { expect, onTestFinished, test } from 'vitest';
import { asOrdinaryUser } from './support/ordinary-user.js';
import { launch, processesWith, succeed } from './support/processes.js';
import { CHECKOUT, freshInstallation, lines } from './support/server.js';

/** An installation whose server a client will start. */
function embedded() {
  const installation = freshInstallation();
  Object.assign(installation.env, { SANDPEN_PORT: '0', SANDPEN_POOL_SIZE: '0' });
  return installation;
}

test('status starts no server, and simultaneous first uses start one', { tags: 'slow' }, async () => {
  const place = embedded();
  expect([(await place.cli(['server', 'status'])).code, existsSync(place.home)]).toEqual([7, false]);
  const made = await Promise.all([1, 2, 3, 4].map(() => place.json(['box', 'create'])));
  expect((await place.json(['box', 'list'])).items.map(({ id }) => id).sort()).toEqual(made.map(({ id }) => id).sort());

  const { pid, ...status } = await place.json(['server', 'status']);
  expect(status).toMatchObject({
    driver: 'local',
    url: expect.stringContaining('127.0.0.1'),
    enforced: { disk: expect.any(Boolean) },
  });
  expect(await place.cli(['server', 'start'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`pid ${pid}`),
  });
  await place.cli(['server', 'stop']);
  expect(processesWith('--embedded')).not.toContain(`${pid}`);
});

test('a client brings back an embedded server that was killed under it', { tags: 'slow' }, async () => {
  const place = embedded();
  const client = place.spawn(['run', '--', 'bash', '-c', 'for i in $(seq 40); do echo $i; sleep 0.05; done']);
  await client.printed('\n5\n');
  process.kill((await place.json(['server', 'status'])).pid, 'SIGKILL');
  expect(await client.done).toMatchObject({ stdout: lines(40), code: 0 });
});

test('the SDK starts the embedded server, and a program that uses it exits by itself', { tags: 'slow' }, async () => {
  const place = embedded();
  const program = `import { Sandpen } from 'sandpen';
    const box = await new Sandpen().boxes.create({ throwaway: true });
    console.log((await box.exec(['echo', 'hello'])).stdout.trim());`;
  expect(
    await succeed([process.execPath, '--input-type=module', '-e', program], { env: place.env, cwd: CHECKOUT }),
  ).toBe('hello\n');
});

test('a taken port is named, to whoever started the server', { tags: 'slow' }, async () => {
  const [first, second] = [await freshInstallation().start(), embedded()];
  const { port } = new URL(first.url);
  const refusal = { code: 1, stderr: expect.stringContaining(`Port ${port} on 127.0.0.1 is already in use`) };
  expect(await second.cli(['server', 'start', '--port', port])).toMatchObject(refusal);
  expect(await second.cli(['box', 'list'], { env: { SANDPEN_PORT: port } })).toMatchObject(refusal);
});

test('a flag beats its variable, which beats what was kept', { tags: 'slow' }, async () => {
  const place = freshInstallation();
  await place.json(['server', 'config', 'set', 'default-idle-timeout', '1m']);
  const idleTimeout = async (flags: string[] = []) => {
    const { info } = await (await place.start(flags)).client.boxes.create();
    await place.kill('SIGTERM');
    return info.idle_timeout;
  };
  expect(await idleTimeout()).toBe(60);
  place.env.SANDPEN_DEFAULT_IDLE_TIMEOUT = '2m';
  expect([await idleTimeout(), await idleTimeout(['--default-idle-timeout', '3m'])]).toEqual([120, 180]);

  const wrong = await place.cli(['server', 'start'], { env: { SANDPEN_POOL_SIZE: 'many' } });
  expect(wrong).toMatchObject({ code: 2, stderr: expect.stringContaining('SANDPEN_POOL_SIZE') });
  expect((await place.cli(['server', 'config', 'set', 'port', '70000'])).code).toBe(2);
});

test('below the reserve of disk, creates and uploads are refused, and the rest works', { tags: 'slow' }, async () => {
  const place = await freshInstallation().start();
  const box = await place.client.boxes.create();
  await box.files.write('file', 'still here');
  await place.kill('SIGTERM');
  await place.start(['--disk-reserve', '1000T']);

  const full = { code: 'host_full', message: expect.stringContaining('short of disk') };
  await expect(place.client.boxes.create()).rejects.toMatchObject(full);
  await expect(box.files.write('file', 'more')).rejects.toMatchObject(full);
  expect([(await box.exec('cat file')).stdout, await box.files.readText('file')]).toEqual(['still here', 'still here']);
});

test('a throwaway box is not given up while its client waits for a slow start', { tags: 'slow' }, async () => {
  const place = freshInstallation();
  const [runtime, gate] = [join(place.folder, 'runtime'), join(place.folder, 'gate')];
  const script = `#!/bin/sh\ncase "$*" in *" run "*) while [ -e ${gate} ]; do sleep 0.1; done;; esac\nexec crun "$@"\n`;
  writeFileSync(runtime, script, { mode: 0o755 });
  const { client } = await place.start(['--runtime', runtime, '--pool-size', '0']);
  const states = async () => (await client.boxes.list()).items.map(({ state }) => state).sort();
  await place.http('POST', '/v1/boxes', { body: { throwaway: true } });
  writeFileSync(gate, '');
  onTestFinished(() => rmSync(gate, { force: true }));
  const slow = client.boxes.create({ throwaway: true });
  await expect.poll(states).toEqual(['running', 'starting']);

  const db = new Libsql(join(place.home, 'store/sandpen.db'));
  db.exec('pragma busy_timeout = 5000; update boxes set expires_at = 1');
  db.close();
  await expect.poll(states).toEqual(['starting']);
  rmSync(gate);
  expect((await (await slow).exec('echo ran')).stdout).toBe('ran\n');
});

test('with a runtime that fails, nothing runs, nothing is left, and doctor says why', { tags: 'slow' }, async () => {
  const place = freshInstallation();
  const runtime = join(place.folder, 'runtime');
  writeFileSync(runtime, '#!/bin/sh\ncase "$*" in *" run "*) echo "out of order" >&2; exit 1;; esac\n', {
    mode: 0o755,
  });
  await place.start(['--runtime', runtime, '--pool-size', '0']);

  const mark = join(place.folder, 'ran');
  expect(await place.cli(['run', '--', 'touch', mark])).toMatchObject({
    code: 125,
    stderr: expect.stringContaining('out of order'),
  });
  expect([existsSync(mark), (await place.client.boxes.list()).items]).toEqual([false, []]);
  expect(await place.cli(['doctor'])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/fault +box .*out of order/),
  });
  expect((await place.cli(['doctor'], { env: { SANDPEN_RUNTIME: 'nothing' } })).stdout).toContain(
    'nothing was not found',
  );
});

test('a user who lacks something, and cannot be asked, is given the exact line to run', async ({ skip }) => {
  skip(process.getuid?.() !== 0, 'only root can play another user');
  const place = embedded();
  const cli = asOrdinaryUser(place.folder, place.home, CHECKOUT, false);
  const line = 'Run: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 tester';
  const result = await launch([...cli, 'run', '--', 'true'], { env: place.env }).done;
  expect(result).toMatchObject({ code: 125, stderr: expect.stringContaining(line) });
});

test('a public server puts its URL in the guide, and its metrics behind a key', { tags: 'slow' }, async () => {
  const place = await freshInstallation().start(['--public-url', 'https://boxes.example.com/']);
  expect((await place.http('GET', '/sandpen-skill.md', { key: '' })).text).toContain(
    '--api-url https://boxes.example.com ',
  );
  expect([
    (await place.http('GET', '/metrics', { key: '' })).status,
    (await place.http('GET', '/metrics')).status,
  ]).toEqual([401, 200]);
});

test.each(['darwin', 'win32'])(
  'on %s, the CLI is a client, and says where a server can run',
  { tags: 'slow' },
  async (platform) => {
    const place = await freshInstallation().start();
    const pretend = `Object.defineProperty(process, 'platform', { value: '${platform}' }); require('./dist/cli.cjs')`;
    writeFileSync(join(place.folder, 'elsewhere.cjs'), pretend.replace('./', `${CHECKOUT}/`));
    const run = (env) =>
      launch([process.execPath, join(place.folder, 'elsewhere.cjs'), 'run', '--', 'uname'], { env }).done;
    const home = { SANDPEN_HOME: join(place.folder, 'other') };
    expect(await run(home)).toMatchObject({ code: 125, stderr: expect.stringContaining('only on Linux') });
    expect((await run({ ...home, SANDPEN_API_URL: place.url, SANDPEN_API_KEY: place.key })).stdout).toBe('Linux\n');
  },
);
