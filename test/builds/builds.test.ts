import { createHash } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { layersFolder, tarOf } from '../support/images.js';
import { succeed } from '../support/processes.js';
import { collect, freshInstallation, useServer } from '../support/server.js';
import { useInternet } from '../support/upstream.js';
import { busyboxArchive, folderWith, printedIn, writeFiles } from './support.js';

const internet = useInternet();
const server = useServer([...internet.flags, '--pool-size', '0'], internet.env);
const full = { tags: ['full'] };

beforeAll(async () => void (await server.client.images.import(await busyboxArchive(), { name: 'box' })));

const build = (name: string, lines: string[], options = {}, client = server.client) =>
  client.builds.run({ name, dockerfile: lines.join('\n'), ...options });
const failureOf = (work: Promise<unknown>) => work.then(() => expect.fail('It did not fail.')).catch((error) => error);
const logOf = async (ref: string, client = server.client) =>
  (await collect(client.builds.logs(ref))).map(({ text }) => text).join('\n');
const keyWith = async (options) =>
  server.clientWith(
    (await server.client.keys.create({ scopes: ['environments:write', 'boxes:write'], ...options })).key,
  );
const RANDOM = 'cat /proc/sys/kernel/random/uuid';

test('`sandpen build` makes an environment that runs as its Dockerfile says, and again from the cache', async () => {
  using context = folderWith({
    'index.html': 'hello',
    Dockerfile: `FROM box
      ARG WHO
      ENV GREETING="hi $WHO"
      WORKDIR /srv
      COPY index.html .
      RUN ${RANDOM} | tee id
      USER app
      HEALTHCHECK CMD wget -Y off -qO- localhost:8080
      CMD ["httpd", "-f", "-p", "8080"]`,
  });
  const argv = ['build', context.dir, '--name', 'app', '--build-arg', 'WHO=you', '--build-arg', 'SPARE=1'];
  const first = await server.cli(argv);
  expect(first).toMatchObject({ code: 0, stdout: 'app@1\n' });
  expect(first.stderr).toMatch(
    /^Steps may reach .*@npm.*which is the default.*=> RUN cat .*\n {3}[\w-]{36}\n.*warning: .*SPARE/s,
  );
  expect(await server.client.environments.get('app')).toMatchObject({ allow: [], secrets: [] });
  const seen = await printedIn(
    server.client,
    'app',
    'echo $(whoami) $PWD $GREETING $WHO; wget -Y off -qO- localhost:8080',
  );
  expect(seen).toBe('app /srv hi you\nhello');

  writeFiles(context.dir, { unused: 'new' });
  expect(await server.json(argv)).toMatchObject({ name: 'app', version: 2, steps: 3, cached_steps: 3 });
  writeFiles(context.dir, { 'index.html': 'HELLO' });
  expect(await server.json(argv)).toMatchObject({ version: 3, cached_steps: 1 });
  expect((await server.client.boxes.list()).items).toEqual([]);
});

test('a failure names its line and shows its output, and a box opens at the last good step', async () => {
  using context = folderWith({
    Dockerfile: 'FROM host\nARG A=1\nWORKDIR /w\nRUN echo good >f\n\nRUN echo bad >f; echo oops >&2; exit 3',
  });
  const { code, stderr } = await server.cli(['build', context.dir, '--name', 'broken']);
  expect([code, stderr]).toEqual([
    1,
    expect.stringMatching(/Dockerfile, line 6: .* exited with 3.\n {2}oops\n.*builds box/s),
  ]);
  expect(await server.client.builds.get('broken')).toMatchObject({
    state: 'failed',
    version: null,
    error: { line: 6 },
  });
  await expect(server.client.environments.get('broken')).rejects.toMatchObject({ code: 'not_found' });
  expect((await server.client.boxes.list()).items).toEqual([]);

  await using box = await server.client.boxes.get((await server.json(['builds', 'box', 'broken'])).id);
  expect((await box.exec('cat f; echo $A $(whoami)')).stdout).toBe('good\n1 root\n');
});

test('a box opens even where the USER does not exist, and stages that need each other are refused', full, async () => {
  await expect(build('ghost', ['FROM box', 'USER ghost', 'RUN true'])).rejects.toThrow('line 3: The box has no user');
  await using box = await server.client.builds.createBox('ghost');
  expect((await box.exec('whoami')).stdout).toBe('root\n');
  const cycle = ['FROM box AS a', 'COPY --from=b /tmp /tmp', 'FROM box AS b', 'COPY --from=a /tmp /tmp'];
  await expect(build('cycle', cycle)).rejects.toThrow('line 2: A stage cannot depend on itself');
});

test("on `host`, stages copy from each other's /usr, and the layers hold only what the steps wrote", full, async () => {
  await build('hosted', [
    'FROM host AS tools',
    'RUN echo made >/usr/local/bin/tool && mkdir -p /opt/x && python3 -c "print(6 * 7)" >/opt/x/answer',
    'FROM host',
    'COPY --from=tools /usr/local/bin/tool /usr/bin/true /opt/x /got/',
    'RUN --mount=from=tools,source=/usr/local/bin,target=/usr/local/mounted cp /usr/local/mounted/tool /got/again',
    'ENV PATH=/got:$PATH',
  ]);
  expect(await logOf('hosted')).toMatch(/\nFROM host AS tools\nRUN .*\nFROM host\nCOPY/);
  const seen = await printedIn(
    server.client,
    'hosted',
    'cd /got; ls; cat tool answer again; ls -d /usr/local/m* 2>&-; which true',
  );
  expect(seen).toBe('again\nanswer\ntool\ntrue\nmade\n42\nmade\n/got/true\n');
});

test('a step sees the variables that Docker gives, and an image whose resolv.conf is a dead link', full, async () => {
  const link = { name: 'etc/resolv.conf', type: 'symlink', linkname: '../run/resolve/stub.conf' } as const;
  await server.client.images.import(await busyboxArchive([link]), { name: 'linked' });
  await build('seen', [
    'FROM linked AS first',
    'RUN grep -q 127.0.0.1 /etc/resolv.conf && test -z "$USER$LANG$SHELL$LOGNAME" && echo more >>/etc/hosts',
    'FROM box',
    'RUN --mount=from=first,target=/t test -L /t/etc/resolv.conf -a -z "$(ls /t/run)" && ! grep more /t/etc/hosts',
  ]);
});

test('a secret reaches its host, and no layer, log or key that was not granted it', full, async () => {
  const seen: string[] = [];
  const { port } = await internet.https(({ headers: { authorization } }, response) => {
    seen.push(authorization);
    response.end(`you sent ${authorization}\n`);
  });
  const host = `api.example.test:${port}`;
  await server.client.vault.set('API_TOKEN', { value: 'first-value', hosts: [host] });
  const lines = [
    'FROM host AS used',
    `RUN --mount=type=secret,id=api-token,required curl -sSH "Authorization: $(cat /run/secrets/api-token)" https://${host}`,
    `RUN --mount=type=secret,id=API_TOKEN,env=T curl -sSo /dev/null -H "Authorization: $T" https://${host}`,
    `RUN test -z "$API_TOKEN" && ! curl -s https://${host}`,
    'FROM host',
    'RUN --mount=from=used,target=/t test ! -e /t/run/secrets && ! grep -rIs -e first-value -e sandpen-placeholder /t/etc /t/root /t/run',
    'RUN --network=none --mount=from=used,target=/t diff -r --no-dereference /t/etc/ssl /etc/ssl && ! ls -A /t /t/etc | grep -i sandpen-',
  ];
  const withSecret = { secrets: ['API_TOKEN'], allow: [] };
  const { id } = await build('secret', lines, withSecret);
  expect(seen).toEqual(['first-value', 'first-value']);
  expect(await logOf(id)).toMatch(/^you sent (\[secret\]|sandpen-placeholder)/m);
  expect(await server.client.environments.get('secret')).toMatchObject({ secrets: [], allow: [] });

  await server.client.vault.set('API_TOKEN', { value: 'second-value', hosts: [host] });
  expect(await build('secret', lines, withSecret)).toMatchObject({ cached_steps: 5 });
  const other = await keyWith({});
  expect((await failureOf(build('secret', lines, {}, other))).message).toMatch(/line 2: .* no secret api-token/);
  await expect(build('secret', lines, withSecret, other)).rejects.toMatchObject({ code: 'forbidden' });
  await expect(logOf(id, other)).rejects.toMatchObject({ code: 'forbidden' });

  await build('everywhere', ['FROM host', `RUN curl -sSH "Authorization: $API_TOKEN" https://${host}`], withSecret);
  expect(seen.at(-1)).toBe('second-value');
  await server.client.vault.set('PLAIN', { value: 'open', plain: true });
  await expect(build('plain', ['FROM box'], { secrets: ['PLAIN'] })).rejects.toThrow('is plain');
});

test('the cache gives a build only what its own rules let it fetch, and nothing to another org', full, async () => {
  const { port } = await internet.http((_, response) => response.end('private'));
  const host = `files.example.test:${port}`;
  const lines = [
    'FROM box',
    `RUN ${RANDOM} >/id`,
    `RUN --mount=type=cache,target=/c wget -O /c/f http://${host}/ && cp /c/f /f`,
  ];
  const refused = await failureOf(build('fetched', lines));
  expect(refused.hint).toMatch(new RegExp(`--allow @npm .*--allow ${host}`));
  expect(await build('fetched', lines, { allow: [host] })).toMatchObject({ cached_steps: 1 });
  expect(await build('fetched', lines, { allow: [host, 'example.com'] })).toMatchObject({ cached_steps: 2 });

  const bounded = await keyWith({ allow: ['example.com'] });
  expect((await failureOf(build('mine', lines, {}, bounded))).message).toContain('line 3');
  await build('mine', ['FROM box', 'RUN --mount=type=cache,target=/c test ! -e /c/f'], {}, bounded);
  await expect(build('mine', lines, { allow: [host] }, bounded)).rejects.toMatchObject({ code: 'forbidden' });

  const lenient = ['FROM box', `RUN wget -O /f http://${host}/ || true`];
  await build('lenient', lenient);
  expect(await build('lenient', lenient, { allow: [host, '*'] })).toMatchObject({ cached_steps: 0 });

  await server.client.orgs.create({ name: 'rival' });
  const rival = await keyWith({ org: 'rival' });
  await rival.images.import(await busyboxArchive(), { name: 'box' });
  expect(await build('fetched', lines.slice(0, 2), {}, rival)).toMatchObject({ cached_steps: 0 });
});

test('ADD fetches a URL within the rules, and checks its checksum', full, async () => {
  let content = 'one';
  const { port } = await internet.http(({ url }, response) => {
    if (url === '/away') response.writeHead(302, { location: `http://other.example.test:${port}/f` });
    response.end(content);
  });
  const host = `files.example.test:${port}`;
  const add = (line: string) => build('added', ['FROM box', line], { allow: [host] });
  await add(`ADD --checksum=sha256:${createHash('sha256').update('one').digest('hex')} http://${host}/a%20b /got/`);
  expect(await printedIn(server.client, 'added', 'cd /got; stat -c "%n %a" *; cat *')).toBe('a b 600\none');
  expect(await add(`ADD http://${host}/a%20b /got/`)).toMatchObject({ cached_steps: 1 });
  content = 'two';
  expect(await add(`ADD http://${host}/a%20b /got/`)).toMatchObject({ cached_steps: 0 });
  await expect(add(`ADD --checksum=sha256:${'0'.repeat(64)} http://${host}/f /`)).rejects.toThrow(
    'checksum is sha256:',
  );
  await expect(add(`ADD http://${host}/away /`)).rejects.toThrow(`may not reach other.example.test:${port}`);
});

test('two builds at once share their steps, and --no-cache shares none', full, async () => {
  const lines = ['FROM box', `RUN sleep 1; ${RANDOM} >/id`, `RUN ${RANDOM} >>/id`];
  const both = await Promise.all([build('left', lines), build('right', lines)]);
  expect(both[0].cached_steps + both[1].cached_steps).toBe(2);
  const id = await printedIn(server.client, 'left', 'cat /id');
  expect(await printedIn(server.client, 'right', 'cat /id')).toBe(id);
  await build('left', lines, { no_cache: true });
  expect(await printedIn(server.client, 'left', 'cat /id')).not.toBe(id);
});

test('a build is cancelled, or times out, and nothing else may use its box', full, async () => {
  const dockerfile = 'FROM box\nRUN echo waiting; sleep 600';
  const { id } = await server.client.builds.start({ name: 'slow', dockerfile });
  await expect.poll(() => logOf(id)).toContain('\nwaiting');
  const waiter = await server.client.builds.start({ name: 'waiter', dockerfile });
  const [{ id: box }] = (await server.client.boxes.list({ labels: { build: id } })).items;
  await expect((await server.client.boxes.get(box)).exec('true')).rejects.toMatchObject({ code: 'forbidden' });
  expect(await server.client.builds.cancel(waiter.id)).toMatchObject({ state: 'cancelled' });
  expect(await server.json(['builds', 'cancel', 'slow'])).toMatchObject({ id, state: 'cancelled' });

  await expect(build('slow', [dockerfile], { timeout: 1 })).rejects.toMatchObject({
    code: 'timed_out',
    message: expect.stringContaining('timed out after 1s'),
  });
  using context = folderWith({ Dockerfile: dockerfile });
  const client = server.spawn(['build', context.dir, '--name', 'slow']);
  await expect.poll(() => client.text('stderr')).toContain('   waiting');
  client.child.kill('SIGINT');
  expect(await client.done).toMatchObject({ code: 1, stderr: expect.stringContaining('was cancelled') });
  expect((await server.client.boxes.list()).items).toEqual([]);
});

test('a build outlives its client and a killed server, and its step is not run twice', full, async () => {
  using context = folderWith({
    f: 'context',
    Dockerfile: `FROM box\nRUN --mount=target=/c echo began; ${RANDOM} | tee /id; sleep 3; cat /c/f; echo\nCOPY f /`,
  });
  const client = server.spawn(['build', context.dir, '--name', 'durable', '--no-cache']);
  await expect.poll(() => client.text('stderr')).toMatch(/ {3}[\w-]{36}/);
  client.child.kill('SIGKILL');
  await server.kill();
  await server.start([...internet.flags, '--pool-size', '0']);
  const { code, stdout } = await server.cli(['builds', 'logs', '-f', 'durable']);
  const id = await printedIn(server.client, 'durable', 'cat /id');
  expect([code, stdout.replace(/.*\n/, '').replace(/RUN .*/, 'RUN')]).toEqual([
    0,
    `=> FROM box\n=> RUN\n   began\n   ${id}   context\n=> COPY f /\n`,
  ]);
});

test("a step's flood of output is cut in the log, and its end still explains the failure", full, async () => {
  const error = await failureOf(
    build('loud', ['FROM box', 'RUN yes 0123456789 | head -n 1000000; printf "a\\rb\\0 last"; false']),
  );
  expect(error.message).toMatch(/\n {2}b last$/);
  const log = await logOf('loud');
  expect([log.length < 2_300_000, log.includes('The rest is left out')]).toEqual([true, true]);
});

test('a context cannot lead a copy or a mount out of itself', full, async () => {
  using outside = folderWith({ canary: 'outside' });
  using context = folderWith({ out: { link: outside.dir }, up: { link: `../../../..${outside.dir}/canary` } });
  for (const line of [
    'COPY out/canary /',
    'COPY up /',
    `COPY ../..${outside.dir}/canary /`,
    'RUN --mount=source=out,target=/m true',
  ])
    await expect(build('led', ['FROM box', line], { dir: context.dir })).rejects.toThrow('line 2: The context has no');
  const viaStage = [
    'FROM box AS a',
    `RUN ln -s ${outside.dir} /out`,
    'FROM box',
    'RUN --mount=from=a,source=/out,target=/m true',
  ];
  await expect(build('led', viaStage)).rejects.toThrow('line 4: The source /out of a mount: No such file');

  const link = { name: 'a', type: 'symlink', linkname: outside.dir } as const;
  for (const entries of [[{ name: '../x' }], [link, { name: 'a/x' }], [{ name: '.wh.x' }]]) {
    const { body: upload } = await server.http('POST', '/v1/builds/uploads', { body: await tarOf(entries) });
    const body = { name: 'led', dockerfile: 'FROM box\nCOPY . /', context: upload.id };
    const started = await server.http('POST', '/v1/builds', { body });
    await expect(server.client.builds.wait(started.body.id)).rejects.toThrow("line 2: The context's entry");
  }
  expect(readdirSync(outside.dir)).toEqual(['canary']);
});

test(
  "a context goes without git-ignored credentials and a remote's password, unless they are asked for",
  full,
  async () => {
    using context = folderWith({ '.gitignore': '.env', '.env': 'KEY=private', Dockerfile: 'FROM box\nCOPY . /app' });
    await succeed(['sh', '-ec', 'git init -q; git remote add origin https://ada:private@example.com/app'], {
      cwd: context.dir,
    });
    const argv = ['build', context.dir, '--name', 'bare'];
    expect((await server.cli(argv)).stderr).toMatch(/--include GLOB sends one\): .env\n.*remotes in: .git\/config\n/);
    expect(await printedIn(server.client, 'bare', 'grep -r private /app; grep -c example.com /app/.git/config')).toBe(
      '1\n',
    );

    writeFiles(context.dir, { Dockerfile: 'FROM box\nCOPY .env /' });
    expect(await server.cli(argv)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/line 2: .* no .env.\n.*--include/),
    });
    await server.json([...argv, '--include', '.env']);
    expect(await printedIn(server.client, 'bare', 'cat /.env')).toBe('KEY=private');
  },
);

test('only what a Dockerfile reads is sent, unless its base may ask for more', full, async () => {
  using context = folderWith({ 'real/app.js': 'app', current: { link: 'real' }, 'other/x': 'x' });
  const uploadedBy = async (name: string, lines: string[]) => {
    const sent: number[] = [];
    await build(name, lines, { dir: context.dir, on_progress: (bytes: number) => sent.push(bytes) });
    return sent.at(-1);
  };
  writeFiles(context.dir, { 'real/large': Buffer.alloc(2 ** 20) });
  expect(await uploadedBy('partial', ['FROM box', 'COPY current/*.js /'])).toBeLessThan(2 ** 16);
  expect(await printedIn(server.client, 'partial', 'cat /app.js')).toBe('app');
  expect(await uploadedBy('partial', ['FROM box AS a', 'ONBUILD COPY other /', 'FROM a'])).toBeGreaterThan(2 ** 20);
  await expect(uploadedBy('partial', ['FROM box', 'COPY . /', 'FETCH'])).rejects.toThrow('line 3');
});

test('a rebuild keeps what was set on the environment, and takes --start and --ready', full, async () => {
  await build('kept', ['FROM box', 'HEALTHCHECK CMD false', 'CMD false']);
  await server.client.environments.set('kept', { env: { SET: 'by hand' }, allow: ['example.com'] });
  using context = folderWith({ Dockerfile: 'FROM box\nHEALTHCHECK CMD false\nCMD false' });
  await server.json([
    'build',
    context.dir,
    '--name',
    'kept',
    '--start',
    'sleep 0.3; echo up >/up',
    '--ready',
    'test -e /up',
  ]);
  expect(await printedIn(server.client, 'kept', 'echo $SET; cat /up')).toBe('by hand\nup\n');
  await expect(build('kept', ['FROM box'], {}, await keyWith({ allow: [] }))).rejects.toMatchObject({
    code: 'forbidden',
  });
});

test('the cache stays within its bound, and all that it held is freed', full, async () => {
  const own = await freshInstallation().start(['--build-cache', '3M', '--pool-size', '0']);
  const { builds, environments } = own.client;
  const fill = (name: string) => build(name, ['FROM host', `RUN head -c 1M /dev/urandom >/${name}`], {}, own.client);
  for (const name of ['a', 'b', 'a', 'c']) await fill(name);
  await expect.poll(builds.cache).toMatchObject({ entries: 2, max_size: 3 * 2 ** 20 });
  expect([(await fill('a')).cached_steps, (await fill('b')).cached_steps]).toEqual([1, 0]);
  await failureOf(build('d', ['FROM host', 'RUN touch /d', 'RUN false'], {}, own.client));

  await own.json(['builds', 'prune']);
  expect(await printedIn(own.client, 'b@1', 'wc -c </b')).toBe('1048576\n');
  await expect(builds.createBox('d')).rejects.toThrow('no longer in the cache');
  for (const name of ['a', 'b', 'c']) await environments.remove(name);
  await expect.poll(() => readdirSync(layersFolder(own.home))).toEqual([]);
});

test('an org with a cap on its disk builds on limited disks, and its cache counts', full, async ({ skip }) => {
  skip(!(await server.client.server.status()).enforced.disk, 'only root can limit disks');
  await server.client.orgs.create({ name: 'capped', max_disk: '200M' });
  const capped = await keyWith({ org: 'capped', scopes: ['admin'] });
  const lines = [
    'FROM host',
    'RUN --mount=type=cache,target=/c head -c 30M /dev/urandom >/c/f',
    'RUN --mount=type=cache,target=/c test -s /c/f',
  ];
  await build('small', lines, {}, capped);
  expect(await printedIn(capped, 'small', 'ls /c 2>&- || echo absent')).toBe('absent\n');
  await expect(capped.boxes.create({ disk: '180M' })).rejects.toMatchObject({ code: 'quota_exceeded' });
  await capped.builds.prune();
  await (await capped.boxes.create({ disk: '180M' })).delete();
});

test('a step on `host` stays cached over a restart, but not once the image has changed', full, async () => {
  const place = freshInstallation();
  const cached = [];
  for (const flags of [[], [], ['--host-files', '/etc/shells']]) {
    const own = await place.start(['--pool-size', '0', ...flags]);
    cached.push((await build('a', ['FROM host', 'RUN touch /a'], {}, own.client)).cached_steps);
    await place.kill('SIGTERM');
  }
  expect(cached).toEqual([0, 1, 0]);
});

test("a step's sources may match no more names than a context holds", async () => {
  const files = Object.fromEntries(Array.from({ length: 1000 }, (_, at) => [`f${at}`, '']));
  using context = folderWith({ ...files, Dockerfile: `FROM box\nCOPY ${'f* '.repeat(501)}/all/` });
  const { code, stderr } = await server.cli(['build', context.dir, '--name', 'repeated']);
  expect(code).not.toBe(0);
  expect(stderr).toContain('line 2: The sources of this step match over 500000 names');
});
