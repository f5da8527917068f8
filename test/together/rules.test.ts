import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { createSecureServer } from 'node:http2';
import { split } from 'shlex';
import { expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { outputOf } from '../support/mirror.js';
import { freshInstallation, textOf, useServer } from '../support/server.js';
import { gitOverHttp, listen, useInternet } from '../support/upstream.js';

const internet = useInternet();
const server = useServer(internet.flags, internet.env);
const tls = () => ({ cert: readFileSync(internet.path('cert.pem')), key: readFileSync(internet.path('key.pem')) });

/** A host that notes each request that has reached it whole. */
async function upstream(kind: 'http' | 'https' | 'http2' = 'https') {
  const seen: string[] = [];
  const listener = (request, response) =>
    request.resume().on('end', () => {
      if (request.aborted) return;
      seen.push([request.method, request.url, request.headers.authorization].filter(Boolean).join(' '));
      response.end('ok');
    });
  const far = await (kind === 'http2' ? listen(createSecureServer(tls(), listener)) : internet[kind](listener));
  const host = `api.example.test:${far.port}`;
  return { ...far, seen, host, url: `${kind === 'http' ? 'http' : 'https'}://${host}` };
}

/** The status of each request, which is curl's options and then a path. */
async function statusesOf(box, url: string, requests: string[], common = '') {
  const lines = requests.map(
    (each) =>
      `curl -s --path-as-is -o /dev/null -w '%{http_code}\\n' ${common} ${each.replace(/(\S+)$/, `'${url}$1'`)}`,
  );
  const { stdout } = await box.exec(lines.join('\n'));
  return Object.fromEntries(requests.map((each, at) => [each, Number(stdout.split('\n')[at])]));
}

const ALLOWED = ['/repos/team/app?token=canary', '/repos/%74eam/a%2Fb', '-d a=b /repos/team/issues'];
const REFUSED = [
  '/repos/other/app',
  '-X DELETE /repos/team/app',
  '-d a=b /repos/team/issues/1',
  '/repos/team/../other',
  '/repos/team/%2e%2e%2fother',
  '/repos/team/..;/other',
  '/repos/team//../other',
  '//repos/team/app',
  '/repos%2Fteam/app',
  "-H 'X-HTTP-Method-Override: DELETE' /repos/team/app",
  "-H 'X-Original-URL: /admin' /repos/team/app",
  "-H 'Host: other.example.test' /repos/team/app",
  '/repos/team/app?%5Fmethod=DELETE',
  "-d 'a=b&_method=DELETE' /repos/team/issues",
  '-F _method=DELETE /repos/team/issues',
];

test.for([
  ['HTTPS', 'https', ''],
  ['HTTP/2', 'http2', ''],
  ['HTTP', 'http', ''],
  ['HTTP with no proxy variables', 'http', "--noproxy '*'"],
] as const)('over %s, no spelling of a request gets round a rule', async ([, kind, options]) => {
  const { host, url, seen } = await upstream(kind);
  const box = await server.box({ allow: [`GET ${host}/repos/team/*`, `POST ${host}/repos/team/issues`] });
  expect(await statusesOf(box, url, [...ALLOWED, ...REFUSED], options)).toEqual({
    ...Object.fromEntries(ALLOWED.map((each) => [each, 200])),
    ...Object.fromEntries(REFUSED.map((each) => [each, 403])),
  });
  expect(seen).toEqual(['GET /repos/team/app?token=canary', 'GET /repos/%74eam/a%2Fb', 'POST /repos/team/issues']);
});

test('a refusal names the rule to add, and the log has the method and the path, without the query', async () => {
  const { host, url } = await upstream();
  const box = await server.box({ name: 'dev', allow: [`GET ${host}/a`] });
  const { refused } = await box.exec(`curl -s '${url}/a?canary'; curl -s -X PUT '${url}/b?canary'`);
  expect(refused.map(({ hint }) => hint)).toEqual([`Allow it: sandpen box network dev --add --allow 'PUT ${host}/b'`]);
  const { items } = await box.egress();
  expect(items).toMatchObject([
    { method: 'PUT', path: '/b', allowed: false },
    { method: 'GET', path: '/a', allowed: true },
  ]);
  expect(JSON.stringify([items, refused])).not.toContain('canary');
  await server.json(['box', 'network', 'dev', '--add', '--allow', `PUT ${host}/b`]);
  expect(await outputOf(box, `curl -s -X PUT ${url}/b`)).toBe('ok');
});

test('neither an upgrade nor raw bytes get round a rule, and narrowing one closes a tunnel', {
  tags: 'full',
}, async () => {
  const far = await upstream('http');
  new WebSocketServer({ server: far.server }).on('connection', (socket) => socket.close());
  const box = await server.box({ allow: [`GET ${far.host}/*`, `WEBSOCKET ${far.host}/live`] });
  const upgrade =
    "-m 5 -H 'Connection: Upgrade' -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
  const requests = ["-H 'Upgrade: websocket' /live", "-H 'Upgrade: websocket' /other", "-H 'Upgrade: SPDY/3.1' /live"];
  expect(Object.values(await statusesOf(box, far.url, requests, upgrade))).toEqual([101, 403, 403]);

  const dial = `exec 3<>/dev/tcp/api.example.test/${far.port}`;
  const { refused } = await box.exec(`${dial}; echo raw >&3; cat <&3`);
  expect(refused.map(({ message }) => message)).toEqual([expect.stringContaining('allow only HTTP')]);

  await box.setNetwork({ allow: [far.host] });
  const open = await box.spawn(`${dial}; printf 'GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n' >&3; cat <&3`);
  await expect.poll(() => textOf(open, { follow: false })).toContain('ok');
  far.server.keepAliveTimeout = 0;
  await box.setNetwork({ allow: [`GET ${far.host}/*`] });
  await open.wait();
});

test("a form's refusal names the rule too, and is not logged as allowed", async () => {
  const { host, url } = await upstream();
  const box = await server.box({ allow: [`POST ${host}/a`] });
  const { refused } = await box.exec(`curl -s -d a=b ${url}/a; curl -s -d _method=PUT ${url}/a`);
  expect(refused).toMatchObject([
    { message: expect.stringContaining(`POST ${host}/a`), hint: expect.stringContaining(`--allow '${host}/a'`) },
  ]);
  expect((await box.egress()).items).toMatchObject([
    { allowed: false, count: 1 },
    { allowed: true, count: 1 },
  ]);
});

test.for(['https', 'http'] as const)(
  'at a denied address, only the rules that name the host count, over %s',
  async (kind) => {
    const { host, url, port, seen } = await upstream(kind);
    const allow = [`*:${port}`, `GET ${host}/team/*`];
    const box = await server.box({ allow, deny: ['192.0.2.0/24'] });
    const send = async (options = '') =>
      Object.values(await statusesOf(box, url, ['/team/a', '-X DELETE /admin'], options));
    expect(await send()).toEqual([200, 200]);
    await box.setNetwork({ allow, deny: ['127.0.0.0/8'] });
    expect([await send(), await send("--noproxy '*'")]).toEqual([
      [200, 403],
      [200, 403],
    ]);
    expect(seen.filter((line) => line.startsWith('DELETE'))).toHaveLength(1);
  },
);

test('a secret goes only into the requests that it is bound to', async () => {
  const { host, url, seen } = await upstream();
  await server.client.vault.set('BOUND', { value: 'real', hosts: [`GET ${host}/mine/*`] });
  const requests = ['/mine/a', '-X PUT /mine/a', '/mine/../theirs'];
  const send = async (allow: string[]) =>
    Object.values(
      await statusesOf(await server.box({ secrets: ['BOUND'], allow }), url, requests, '-H "Authorization: $BOUND"'),
    );
  expect([await send([]), await send([host])]).toEqual([
    [200, 403, 403],
    [200, 200, 200],
  ]);
  expect(seen.map((line) => line.endsWith('real'))).toEqual([true, true, false, false]);
});

test("a path that the box chose stays one word, and a valid rule, in a refusal's hint", async () => {
  const { host, url } = await upstream();
  await server.client.vault.set('POSTED', { value: 'real', hosts: [`POST ${host}/*`] });
  const box = await server.box({ secrets: ['POSTED'], allow: [host] });
  const { refused } = await box.exec(['curl', '-s', '-d', '_method=PUT', `${url}/a;'b'`]);
  const rule = split(refused[0].hint).at(-1);
  expect(rule).toBe(`${host}/a;*`);
  await server.client.vault.set('POSTED', { value: 'real', hosts: [rule] });
});

test('FETCH lets git clone and fetch one repo, and not push', async () => {
  const root = internet.path('repos');
  mkdirSync(root);
  const make = `git init -q seed && git -C seed -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first
    git clone -q --bare seed team/app.git && git clone -q --bare seed team/other.git`;
  execFileSync('sh', ['-ec', make], { cwd: root, env: { PATH: process.env.PATH } });
  const host = `git.example.test:${(await internet.https(gitOverHttp(root, (given) => given === `Basic ${btoa('me:real')}`))).port}`;
  await server.client.vault.set('GIT', { value: 'real', hosts: [`FETCH ${host}/team/app`] });
  const box = await server.box({ secrets: ['GIT'] });
  const remote = (name: string) => `https://me:$GIT@${host}/team/${name}.git`;
  expect(
    await outputOf(box, `git clone -q ${remote('app')} .; git -c protocol.version=0 fetch; git log --format=%s`),
  ).toBe('first\n');

  const pack = `curl -fs -u me:$GIT -H 'Content-Type: application/x-git-upload-pack-request' -d 0000 ${remote('app')}/git-receive-pack`;
  for (const line of ['git push origin HEAD:refs/heads/new', `git ls-remote ${remote('other')}`, pack]) {
    const { exit_code, refused } = await box.exec(line);
    expect([line, exit_code === 0, refused.length]).toEqual([line, false, 1]);
  }
  expect(execFileSync('git', ['-C', `${root}/team/app.git`, 'branch', '--list', 'new'], { encoding: 'utf8' })).toBe('');
});

/** Calls each method in turn on one connection. `Chat` sends its second message only once the first has been echoed. */
const GRPC_CLIENT = `const session = require('node:http2').connect(process.argv[1]);
const frame = (text) => Buffer.concat([Buffer.of(0, 0, 0, 0, text.length), Buffer.from(text)]);
const call = (name) => new Promise((done) => {
  const headers = { ':method': 'POST', ':path': '/demo.Echo/' + name, 'content-type': 'application/grpc', te: 'trailers' };
  const stream = session.request({ ...headers, authorization: process.env.GRPC });
  const got = { messages: [] };
  const note = (fields) => { got.status ??= fields['grpc-status']; };
  stream.on('response', note).on('trailers', note).on('error', () => { got.broken = true; }).on('close', () => done(got));
  stream.on('data', (bytes) => {
    if (bytes[0] === 0) got.messages.push(bytes.toString('utf8', 5));
    if (!stream.writableEnded) stream.end(frame('two'));
  });
  if (name === 'Chat') stream.write(frame('one'));
  else stream.end(frame('one'));
});
(async () => {
  for (const name of ['Chat', 'Missing', 'Break', '../Admin', 'Chat']) console.log(JSON.stringify(await call(name)));
  session.close();
})();`;

test('gRPC works with a secret: messages both ways, trailers, errors and refusals', async () => {
  const tokens = new Set();
  const grpc = createSecureServer(tls()).on('stream', (stream, headers) => {
    tokens.add(headers.authorization);
    stream.on('error', () => {});
    const head = { ':status': 200, 'content-type': 'application/grpc' };
    if (headers[':path'].endsWith('Missing'))
      return stream.resume().respond({ ...head, 'grpc-status': 5 }, { endStream: true });
    stream.respond(head, { waitForTrailers: true });
    if (headers[':path'].endsWith('Break')) return stream.once('data', () => stream.destroy(new Error('broken')));
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 })).pipe(stream);
  });
  const host = `grpc.example.test:${(await listen(grpc)).port}`;
  await server.client.vault.set('GRPC', { value: 'real', hosts: [`POST ${host}/demo.Echo/*`] });
  const { stdout, stderr } = await (await server.box({ secrets: ['GRPC'] })).exec([
    'node',
    '-e',
    GRPC_CLIENT,
    `https://${host}`,
  ]);
  const chat = { messages: ['one', 'two'], status: '0' };
  expect([
    stderr,
    ...stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)),
  ]).toEqual([
    '',
    chat,
    { messages: [], status: '5' },
    { messages: [], broken: true },
    { messages: [], status: '7' },
    chat,
  ]);
  expect([...tokens]).toEqual(['real']);
});

test('over HTTP/2, large bodies pass whole, and one that is cut short does not look whole', {
  tags: 'full',
}, async () => {
  const far = await listen(
    createSecureServer({ ...tls(), allowHTTP1: true }, (request, response) => {
      const { session } = request.stream ?? {};
      if (request.url === '/last') return void response.end(Buffer.alloc(900_000), () => session.close());
      if (request.url !== '/cut') return void request.pipe(response);
      response.write('part', () => setTimeout(() => session.destroy(), 200));
    }),
  );
  const host = `api.example.test:${far.port}`;
  const box = await server.box({ headers: { [host]: { 'X-Added': 'yes' } }, allow: [host] });
  const echo = (version: string) =>
    `curl -sS ${version} -T sent -o got -w '%{http_version} ' https://${host}; cmp sent got`;
  expect(await outputOf(box, `head -c 50M /dev/urandom >sent; ${echo('--http2')}; ${echo('--http1.1')}`)).toBe(
    '2 1.1 ',
  );
  expect(await outputOf(box, `curl -sS https://${host}/last | (sleep 1; wc -c)`)).toBe('900000\n');
  expect((await box.exec(`curl -s -m 20 https://${host}/cut`)).exit_code).toBeOneOf([18, 56, 92]);
});

test('a key with such a rule opens nothing wider', async () => {
  const { key } = await server.client.keys.create({
    scopes: ['boxes:write'],
    allow: ['GET,POST example.com/team/*', 'GET @npm'],
  });
  const { boxes } = server.clientWith(key);
  await (await boxes.create({ allow: ['GET example.com/team/app', 'HEAD @npm'] })).delete();
  for (const rule of ['example.com', 'example.com/team/*', 'PUT example.com/team/app', 'GET example.com/team*', '@npm'])
    await expect(boxes.create({ allow: [rule] })).rejects.toThrow(`This key may not open ${rule}`);
});

test('--max-allow bounds the requests of a box that was made before it', { tags: 'full' }, async () => {
  const { host, url } = await upstream();
  const place = freshInstallation();
  Object.assign(place.env, internet.env);
  const box = await (await place.start(internet.flags)).client.boxes.create({ allow: [host] });
  await box.stop();
  await place.kill('SIGTERM');
  await place.start([...internet.flags, '--max-allow', `GET,HEAD ${host}/open/*, example.com`]);
  expect(Object.values(await statusesOf(box, url, ['/open/a', '-X PUT /open/a', '/closed']))).toEqual([200, 403, 403]);
  await expect(place.client.boxes.create({ allow: [host] })).rejects.toThrow('lets no box reach');
});
