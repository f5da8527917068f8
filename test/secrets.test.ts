import { createHash, randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { MiB } from '../src/api/limits.js';
import { launch, peakMemory, succeed } from './support/processes.js';
import { CHECKOUT, textOf, useServer } from './support/server.js';
import { gitOverHttp, useInternet } from './support/upstream.js';

const internet = useInternet();
const server = useServer([...internet.flags, '--log-level', 'debug'], internet.env);
const newValue = () => `real-$&-${randomBytes(12).toString('hex')}`;

/** A TLS server that may receive $TOKEN, and a box that has it. */
async function brokered(listener, options = {}) {
  const [value, seen] = [newValue(), [] as (string | undefined)[]];
  const upstream = await internet.https((request, response) => {
    seen.push(request.headers.authorization);
    listener(request, response, value);
  });
  const host = `api.example.test:${upstream.port}`;
  await server.client.vault.set('TOKEN', { value, hosts: [host] });
  const box = await server.box({ secrets: ['TOKEN'], env: { URL: `https://${host}` }, ...options });
  return { ...upstream, value, seen, host, box };
}

const ok = (_, response) => response.setHeader('content-type', 'application/json').end('{"username": "known"}');
const CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"';

test('curl, git, npm, Python and fetch each authenticate, and root finds no trace of the value', async () => {
  const { box, value, seen, host } = await brokered(ok);
  const [bearer, basic] = [`Bearer ${value}`, `Basic ${btoa(`me:${value}`)}`];
  const clients = [
    [`${CURL} $URL`, bearer],
    ['curl -sS -u "me:$TOKEN" $URL', basic],
    ['git -c http.extraHeader="Authorization: Bearer $TOKEN" ls-remote $URL; true', bearer],
    [`npm whoami --registry $URL --//${host}/:_authToken=$TOKEN`, bearer],
    [
      `python3 -c "import urllib.request as r; r.urlopen(r.Request('$URL', headers={'Authorization': 'Bearer $TOKEN'}))"`,
      bearer,
    ],
    [`node -e "fetch('$URL', { headers: { authorization: 'Bearer $TOKEN' } })"`, bearer],
  ];
  for (const [script, expected] of clients) {
    const { exit_code, stderr } = await box.exec(script);
    expect([script, exit_code && stderr, seen.splice(0)[0]]).toEqual([script, 0, expected]);
  }

  // The search must not bring the value in, so all that root can read comes out instead.
  const dump = `import glob, sys
for pid in glob.glob('/proc/[0-9]*'):
  for name in ('environ', 'cmdline'): sys.stdout.buffer.write(open(f'{pid}/{name}', 'rb').read())
  for line in open(f'{pid}/maps'):
    start, end = (int(x, 16) for x in line.split()[0].split('-'))
    try:
      with open(f'{pid}/mem', 'rb') as memory:
        if ' rw' in line and end - start < 2 ** 25: memory.seek(start); sys.stdout.buffer.write(memory.read(end - start).replace(b'\\0', b''))
    except OSError: pass`;
  await box.files.write('/tmp/dump.py', dump);
  const found = await textOf(
    await box.spawn('python3 /tmp/dump.py; tar c --exclude bundle /run /etc /home /tmp /workspace', { user: 'root' }),
  );
  expect([found.includes('sandpen-placeholder-'), found.includes(value)]).toEqual([true, false]);

  const outside = [
    server.log,
    await server.client.audit.list(),
    await server.client.vault.list(),
    await box.egress(),
    await box.refresh(),
  ];
  expect(JSON.stringify(outside)).not.toContain(value);
  expect(
    (await launch(['grep', '-rlsF', '--exclude-dir=bundles', '--exclude-dir=images', value, server.home]).done).stdout,
  ).toBe('');
  expect((await box.egress()).items[0]).toMatchObject({ allowed: true, secrets: ['TOKEN'] });
});

test('another allowed host, clear text and a box without the secret all get only the placeholder', async () => {
  const plain = await internet.http((request, response) => response.end(request.headers.authorization));
  const { box, seen, port, host, value } = await brokered(ok, { allow: [`*.example.test:${plain.port}`] });
  await server.client.vault.set('TOKEN', { value, hosts: ['api.example.test'] });
  await box.setNetwork({ allow: [`*.example.test:${port}`], add: true });
  const placeholder = (await box.exec('printf %s "$TOKEN"')).stdout;

  await box.exec(`${CURL} $URL https://other.example.test:${port}`);
  await (await server.box({ allow: [host], env: { TOKEN: placeholder } })).exec(`${CURL} https://${host}`);
  expect(seen).toEqual([`Bearer ${value}`, `Bearer ${placeholder}`, `Bearer ${placeholder}`]);
  for (const how of ['', '--proxytunnel', "--noproxy '*'"]) {
    expect((await box.exec(`${CURL} ${how} http://api.example.test:${plain.port}`)).stdout).toBe(
      `Bearer ${placeholder}`,
    );
  }
});

test('the name dialled, the TLS name and the Host header must agree', async () => {
  const { box, seen, port } = await brokered(ok);
  expect((await box.exec(`${CURL} -H 'Host: other.example.test:${port}' $URL`)).stdout).toContain('must agree');
  expect((await box.exec(`${CURL} --request-target https://other.example.test/ $URL`)).stdout).toContain('must agree');
  const otherName = await box.exec(
    `${CURL} -k --connect-to ::api.example.test:${port} -H "Host: api.example.test:${port}" https://other.example.test`,
  );
  expect([otherName.exit_code, otherName.refused[0]?.message, seen]).toEqual([
    35,
    expect.stringContaining('TLS name'),
    [],
  ]);
});

test('a host whose certificate is not trusted gets nothing', async () => {
  let requests = 0;
  const { port } = await internet.impostor(() => requests++);
  await server.client.vault.set('TOKEN', { value: newValue(), hosts: [`api.example.test:${port}`] });
  const { stdout } = await (await server.box({ secrets: ['TOKEN'] })).exec(
    `${CURL} -k https://api.example.test:${port}`,
  );
  expect([stdout, requests]).toEqual([expect.stringContaining('self-signed certificate'), 0]);
});

test('a changed secret holds from the next request of an open connection, and a removed one closes it', async () => {
  const { box, seen, value, host } = await brokered(ok);
  const client = `import http.client, os, sys
c = http.client.HTTPSConnection('${host}')
for line in sys.stdin:
  try: c.request('GET', '/', headers={'Authorization': os.environ['TOKEN']}); c.getresponse().read()
  except OSError: print('closed')`;
  const command = await box.spawn(['python3', '-c', client], { stdin: true });
  await command.write('\n');
  await expect.poll(() => seen).toEqual([value]);
  await server.cli(['vault', 'set', 'TOKEN'], { input: '\uFEFFsecond\r\n' });
  await command.write('\n');
  await expect.poll(() => seen).toEqual([value, 'second']);

  await server.json(['vault', 'rm', 'TOKEN']);
  await command.write('\n', { close: true });
  expect([await textOf(command), seen.length, (await box.exec('echo "[$TOKEN]"')).stdout]).toEqual([
    'closed\n',
    2,
    '[]\n',
  ]);
});

test('only --plain puts a value in a box, where it follows each change and lands on no disk', async () => {
  const value = `${newValue()}\nsecond line\n`;
  expect(
    (await server.cli(['vault', 'set', 'PASSWORD', '--host', 'db.example.test'], { input: `${value}\n` })).stderr,
  ).toContain('--plain');
  await server.cli(['vault', 'set', 'PASSWORD', '--plain'], { input: `${value}\n` });
  const box = await server.box({ secrets: ['PASSWORD'] });
  const held = async () => (await box.exec('printf %s "$PASSWORD"')).stdout;
  expect(await held()).toBe(value);
  expect((await launch(['grep', '-rlsF', value.split('\n')[0], ...server.instances]).done).stdout).toBe('');

  await server.client.vault.set('PASSWORD', { value: 'live', plain: true });
  expect(await held()).toBe('live');
  await box.pause();
  await server.client.vault.set('PASSWORD', { value: 'brokered now' });
  expect(await held()).toMatch(/^sandpen-placeholder-/);
});

describe('with a credential injected', () => {
  test('nothing else about a request or its reply changes', async () => {
    const zipped = gzipSync('text');
    let request: object;
    const { box, value, host } = await brokered(async (incoming, response) => {
      request = [incoming.method, incoming.url, incoming.rawHeaders, `${await buffer(incoming)}`];
      response.sendDate = false;
      response.writeHead(299, 'Just So', [
        'X-ODD',
        '1',
        'set-cookie',
        'a=1; Domain=x',
        'set-cookie',
        'b=2',
        'Content-Encoding',
        'gzip',
        'Content-Length',
        zipped.length,
      ]);
      response.end(zipped);
    });
    const send = `curl -si --suppress-connect-headers --path-as-is -X PATCH -A '' -H 'x-API-key: '$TOKEN -H 'X-Two: 1' -H 'X-Two: é' -d $TOKEN`;
    const reply = Buffer.from(
      (await box.exec(`${send} "$URL/a/../%2f?k=$TOKEN"`, { encoding: 'base64' })).stdout,
      'base64',
    );
    const placeholder = (await box.exec('printf %s $TOKEN')).stdout;

    const headers = [
      'Host',
      host,
      'Accept',
      '*/*',
      'x-API-key',
      value,
      'X-Two',
      '1',
      'X-Two',
      'Ã©',
      'Content-Length',
      '44',
      'Content-Type',
      'application/x-www-form-urlencoded',
    ];
    expect(request).toEqual(['PATCH', `/a/../%2f?k=${placeholder}`, headers, placeholder]);
    const head = `HTTP/1.1 299 Just So\r\nX-ODD: 1\r\nset-cookie: a=1; Domain=x\r\nset-cookie: b=2\r\nContent-Encoding: gzip\r\nContent-Length: ${zipped.length}\r\nConnection: keep-alive\r\nKeep-Alive: timeout=5\r\n\r\n`;
    expect(reply.toString('latin1')).toBe(`${head}${zipped.toString('latin1')}`);
  });

  test('server-sent event 2 comes only after the client has acted on event 1', async () => {
    const acts = new EventEmitter();
    const { box } = await brokered(async (request, response) => {
      if (request.url === '/act') return acts.emit('acted') && response.end();
      response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n');
      await once(acts, 'acted');
      response.end('data: 2\n\n');
    });
    const { stdout } = await box.exec(`${CURL} -N $URL | { read first; echo $first; curl -s $URL/act; cat; }`);
    expect(stdout).toBe('data: 1\n\ndata: 2\n\n');
  });

  test('git clones a repo of 100 branches with no flags, and pushes', async () => {
    const root = join(server.folder, 'git');
    mkdirSync(root);
    const commit = String.raw`commit refs/heads/b$i\ncommitter t <t@example.com> 0 +0000\ndata 0\nM 644 inline f$i\ndata 0\n`;
    const make = `git init -q --bare -b b1 repo.git
      for i in $(seq 100); do printf "${commit}"; done | git -C repo.git fast-import --quiet`;
    await succeed(['sh', '-ec', make], { cwd: root });
    const { box, host } = await brokered((request, response, value) =>
      gitOverHttp(root, (sent) => sent === `Basic ${btoa(`x:${value}`)}`)(request, response),
    );

    const result =
      await box.exec(`set -e; git clone -q https://x:$TOKEN@${host}/repo.git; cd repo; git fsck --strict; git branch -r | grep -c ' origin/b[0-9]*$'
      head -c 3M /dev/urandom >big; git add .; git -c user.name=t -c user.email=t@example.com commit -qm big; git push -q`);
    expect(result).toMatchObject({ exit_code: 0, stderr: '', stdout: '101\n' });
    expect(await succeed(['git', '-C', join(root, 'repo.git'), 'log', '-1', '--format=%s'])).toBe('big\n');
  });

  test('300 MB stream up and down, and the server holds none of it', { tags: 'slow' }, async () => {
    const { box } = await brokered(async (request, response) => {
      const hash = createHash('md5');
      for await (const chunk of request) hash.update(chunk);
      if (request.method === 'PUT') return response.end(hash.digest('hex'));
      for (let sent = 0; sent < 300; sent++) if (!response.write(Buffer.alloc(MiB))) await once(response, 'drain');
      response.end();
    });
    const before = peakMemory(server.pid);
    const { stdout } = await box.exec(
      `${CURL} $URL | { sleep 1; tee >(md5sum >sum); } | ${CURL} -T - $URL; echo; cut -c1-32 sum`,
    );
    expect(stdout).toBe('0d97a9cd8bbd7ce75a2a76bb06258915\n'.repeat(2));
    expect(peakMemory(server.pid) - before).toBeLessThan(100 * MiB);
  });

  test('a large reply of known length arrives whole, twice on one connection, or visibly cut', {
    tags: 'slow',
  }, async () => {
    const bytes = randomBytes(20 * MiB + 1);
    const { box } = await brokered(({ url }, response) => {
      response.setHeader('content-length', bytes.length + (url === '/cut' ? 1 : 0));
      response.write(bytes, () => (url === '/cut' ? response.destroy() : response.end()));
    });
    const twice = createHash('md5').update(bytes).update(bytes).digest('hex');
    expect((await box.exec(`${CURL} $URL $URL | { sleep 0.5; md5sum; }`)).stdout).toContain(twice);
    expect([18, 56]).toContain((await box.exec(`${CURL} -o /dev/null $URL/cut`)).exit_code);
  });

  test('a reply that breaks off does not look whole', async () => {
    const { box } = await brokered((_, response) => response.write('half', () => response.destroy()));
    expect([18, 52, 56]).toContain((await box.exec(`${CURL} $URL`)).exit_code);
  });

  test('a WebSocket carries it, and frames pass both ways', async () => {
    const { box, value, server: upstream } = await brokered(ok);
    new WebSocketServer({ server: upstream }).on('connection', (socket, { headers }) =>
      socket.on('message', (data) => socket.send(`${data} ${headers.authorization === value}`)),
    );
    await box.files.upload(join(CHECKOUT, 'node_modules/ws'), 'node_modules/ws');
    const client = `const s = new (require('ws'))(process.env.URL, { headers: { authorization: process.env.TOKEN } });
      s.on('open', () => s.send('ping')).on('message', (data) => { console.log('%s', data); s.close(); })`;
    expect((await box.exec(['node', '-e', client])).stdout).toBe('ping true\n');
  });
});

describe('grants', () => {
  const clientWith = async (options) => server.clientWith((await server.client.keys.create(options)).key);
  const forbidden = { code: 'forbidden' };

  test('naming a secret, or using a box or session that has one, needs vault:read or its grant', async () => {
    await server.client.vault.set('GRANTED', { value: 'v', hosts: ['api.example.test'] });
    const session = await server.client.sessions.connect({ client_id: 'holder', secrets: ['GRANTED'] });
    const [{ box_id }, plain] = [session.info, await clientWith({})];
    const box = await plain.boxes.get(box_id);
    const uses = [
      () => plain.boxes.create({ secrets: ['GRANTED'] }),
      () => plain.boxes.create({ secrets: ['ABSENT'] }),
      () => plain.sessions.connect({ client_id: 'holder' }),
      () => plain.sessions.at(session.id).exec('true'),
      () => box.exec('true'),
      () => box.wake(),
      () => box.files.list(),
      () => box.ports.url(80),
      () => box.setNetwork({ allow: [] }),
    ];
    for (const use of uses) await expect(use()).rejects.toMatchObject(forbidden);

    const { token } = await server.json(['token', 'create', '--secret', 'GRANTED', '--allow', 'other.example.test']);
    const granted = server.clientWith((await plain.auth.enrol(token)).key);
    for (const client of [granted, await clientWith({ scopes: ['boxes:write', 'vault:read'] })]) {
      expect((await client.boxes.at(box_id).exec('true')).exit_code).toBe(0);
    }
    await expect(server.box({ secrets: ['ABSENT'] })).rejects.toMatchObject({
      code: 'not_found',
      hint: expect.stringContaining('vault set ABSENT'),
    });
  });

  test('a key with --allow opens no other host, by any way', async () => {
    await server.client.vault.set('ELSEWHERE', { value: 'v', hosts: ['example.org'] });
    const bounded = await clientWith({ scopes: ['admin'], allow: ['*.example.test'] });
    const [box, wider] = [
      await bounded.boxes.create({ allow: ['a.example.test:443'] }),
      await server.box({ allow: ['*'] }),
    ];
    const ways = [
      ...['*', 'example.test', 'a.example.test:22'].map((rule) => () => bounded.boxes.create({ allow: [rule] })),
      () => box.setNetwork({ allow: ['example.org'] }),
      () => bounded.boxes.create({ secrets: ['ELSEWHERE'] }),
      () => bounded.boxes.at(wider.id).exec('true'),
      () => bounded.vault.set('MINE', { value: 'v', hosts: ['example.org'] }),
      () => bounded.keys.create({ allow: ['example.org'] }),
      () => bounded.tokens.create({ secrets: ['ELSEWHERE'] }),
    ];
    for (const way of ways) await expect(way()).rejects.toMatchObject(forbidden);
    expect((await bounded.keys.create()).allow).toEqual(['*.example.test']);
  });

  test("another org's secrets do not exist", async () => {
    await server.client.vault.set('OURS', { value: 'v' });
    await server.client.orgs.create({ name: 'rival' });
    const rival = await clientWith({ org: 'rival', scopes: ['admin'] });
    expect((await rival.vault.list()).items).toEqual([]);
    await expect(rival.boxes.create({ secrets: ['OURS'] })).rejects.toMatchObject({ code: 'not_found' });
    await expect(rival.vault.remove('OURS')).rejects.toMatchObject({ code: 'not_found' });
  });
});

test('no error repeats a value', async () => {
  const value = newValue();
  for (const [name, body] of [
    ['A', `{"value": ${value}}`],
    ['A', { value, hosts: ['*'] }],
    ['A', { value: `${value}\0` }],
    [value, { value }],
  ]) {
    const { status, text } = await server.http('PUT', `/v1/vault/${encodeURIComponent(name as string)}`, { body });
    expect([status, text.includes(value.slice(0, 6))]).toEqual([400, false]);
  }
});
