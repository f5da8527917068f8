import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import type { RequestListener } from 'node:http';
import { join } from 'node:path';
import { afterEach, describe, expect, test } from 'vitest';
import {
  buildImage,
  buildIndex,
  compress,
  digestOf,
  dockerArchive,
  hasRegistry,
  layersFolder,
  namedOciArchive,
  ociArchive,
  pushImage,
  tarOf,
} from './support/images.js';
import { BASIC, LOGIN, serving, startRegistry } from './support/registry.js';
import { freshInstallation, useServer } from './support/server.js';
import { useInternet } from './support/upstream.js';

const internet = useInternet();
const flags = [...internet.flags, '--pool-size', '0'];
const server = useServer(flags, internet.env);
const stored = (home = server.home) => readdirSync(layersFolder(home)).sort();
const file = (content: string | Buffer) => [{ name: 'file', content }];
const pull = (reference: string, options = {}) => server.client.images.pull(reference, options);
const mock = async (listener: RequestListener) => `127.0.0.1:${(await internet.http(listener)).port}`;
const secureMock = async (listener: RequestListener) =>
  `registry.example.test:${(await internet.https(listener)).port}`;
const clientWith = async (options = {}) =>
  server.clientWith((await server.client.keys.create({ scopes: ['environments:write'], ...options })).key);

afterEach(async () => {
  const { images, vault } = server.client;
  for (const { id } of (await images.list()).items) if (id !== 'host') await images.remove(id);
  for (const { name } of (await vault.list()).items) await vault.remove(name);
  expect(stored()).toEqual([]);
});

describe('a real registry', () => {
  const need = (skip) => skip(!hasRegistry, "Debian's docker-registry is not installed");

  test('pulls by tag and digest, picks the platform, and shares layers', async ({ skip }) => {
    need(skip);
    const { host } = await startRegistry();
    const image = await buildImage([file('base'), file('top')], { env: ['A=b=c', 'bare'] });
    const index = buildIndex([await buildImage([file('other')], { architecture: 's390x' }), image]);
    const name = await pushImage(host, 'team/app:1', index);
    const { digest } = index.top.descriptor;
    expect(await server.json(['image', 'pull', name])).toMatchObject({ name, digest, variables: { A: 'b=c' } });
    expect((await pull(`${host}/team/app@${digest}`)).layers).toEqual(image.tars.map(digestOf));
    expect(stored()).toEqual([...image.ids].sort());
    await expect(pull(`${host}/team/app:2`)).rejects.toMatchObject({ code: 'not_found' });

    for (const compression of ['zstd', 'none'] as const) {
      const next = await buildImage([file('base'), file(compression)], { compression });
      await pull(await pushImage(host, 'team/app:1', next));
      expect(readFileSync(join(layersFolder(server.home), next.ids[1], 'file'), 'utf8')).toBe(compression);
      expect(stored()).toEqual([...image.ids, next.ids[1]].sort());
    }
    expect((await server.cli(['image', 'rm', name])).code).toBe(0);
    expect(stored()).toEqual([...image.ids].sort());
  });

  test.for(['basic', 'token'] as const)(
    'logs in by %s auth, with a secret that the key may use',
    async (auth, { skip }) => {
      need(skip);
      const { host, authorization } = await startRegistry(auth);
      const name = await pushImage(host, 'app:1', await buildImage([file(auth)]), authorization);
      const set = (secret: string, value: string, hosts = [host]) => server.client.vault.set(secret, { value, hosts });
      await expect(pull(name)).rejects.toThrow('without a credential');
      await Promise.all([set('LOGIN', LOGIN), set('WRONG', 'ada:no'), set('ELSEWHERE', LOGIN, ['other.example.test'])]);
      await pull(name);
      await expect(pull(name, { secret: 'WRONG' })).rejects.toThrow('with the secret WRONG');
      await expect(pull(name, { secret: 'ELSEWHERE' })).rejects.toThrow('may not be sent');
      const { images } = await clientWith();
      await expect(images.pull(name)).rejects.toThrow('without a credential');
      await expect(images.pull(name, { secret: 'LOGIN' })).rejects.toThrow('may not use');
      await (await clientWith({ secrets: ['LOGIN'], allow: ['127.0.0.1:1'] })).images.pull(name).catch((error) => {
        // The secret brings the registry's host with it, but not the token server's.
        expect([auth, error.message]).toEqual(['token', expect.stringContaining('may not open')]);
      });
      if (auth === 'token') await set('BARE', authorization.slice(7)).then(() => pull(name, { secret: 'BARE' }));
    },
  );
});

test('a credential follows no redirect, and no other host may ask for it', async () => {
  const [image, seen] = [await buildImage([file('far')]), new Set()];
  let challenge = false;
  const store = await secureMock((request, response) => {
    seen.add(request.headers.authorization);
    if (!challenge) return serving(image)(request, response);
    response.writeHead(401, { 'www-authenticate': `Bearer realm="https://${store}/token"` }).end();
  });
  const host = await secureMock(({ url, headers }, response) => {
    if (headers.authorization !== BASIC) response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
    else response.writeHead(307, { location: `https://${store}${url}` }).end();
  });
  await server.client.vault.set('LOGIN', { value: LOGIN, hosts: [host] });
  await pull(`${host}/app`);
  challenge = true;
  await expect(pull(`${host}/app`)).rejects.toThrow('status 401');
  expect([...seen]).toEqual([undefined]);
});

test("a token server that is not among a secret's hosts does not get it", async () => {
  const seen = new Set();
  const tokens = await internet.https(
    ({ headers }, response) => seen.add(headers.authorization) && response.end('{"token": "anonymous"}'),
  );
  const realm = `https://tokens.example.test:${tokens.port}/`;
  const host = await secureMock((_, response) =>
    response.writeHead(401, { 'www-authenticate': `Bearer realm="${realm}"` }).end(),
  );
  await server.client.vault.set('LOGIN', { value: LOGIN, hosts: [host] });
  await expect(pull(`${host}/app`)).rejects.toMatchObject({
    hint: expect.stringContaining('--host tokens.example.test'),
  });
  expect([...seen]).toEqual([undefined]);
});

test('only a registry on loopback may use plain HTTP, and a certificate must be trusted', async () => {
  let requests = 0;
  const count: RequestListener = (_, response) => response.end(`${++requests}`);
  const plain = await mock(count);
  const redirects = await secureMock((_, response) => response.writeHead(302, { location: `http://${plain}/` }).end());
  const asks = await secureMock((_, response) =>
    response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${plain}/"` }).end(),
  );
  for (const host of [redirects, asks]) await expect(pull(`${host}/app`)).rejects.toThrow('refused plain HTTP');
  await expect(pull(`${plain.replace('127.0.0.1', 'plain.example.test')}/app`)).rejects.toThrow('cannot reach');
  await expect(pull(`127.0.0.1:${(await internet.impostor(count)).port}/app`)).rejects.toThrow('certificate');
  expect(requests).toBe(0);
});

test("a key's scopes and hosts bound a pull, at each redirect too", async () => {
  const store = await mock(serving(await buildImage([file('bound')])));
  const host = await mock(({ url }, response) => response.writeHead(307, { location: `http://${store}${url}` }).end());
  const pullWith = async (options) => (await clientWith(options)).images.pull(`${host}/app`);
  await expect(pullWith({ scopes: ['environments:read'] })).rejects.toThrow('lacks the scope');
  await expect(pullWith({ allow: [store] })).rejects.toThrow(`may not open ${host}`);
  await expect(pullWith({ allow: [host] })).rejects.toThrow(`may not open ${store}`);
  await pullWith({ allow: [host, store] });
  const loop = await mock(({ url }, response) => response.writeHead(307, { location: url }).end());
  await expect(pull(`${loop}/app`)).rejects.toThrow('redirects more than');
});

test('what a bad registry sends is refused with the cause', async () => {
  const image = await buildImage([file('true')], { compression: 'none' });
  const swapping = (part, bytes: Buffer) => ({
    ...image,
    blobs: image.blobs.map((each) => (each === part ? { ...each, bytes } : each)),
  });
  const withTop = (bytes: Buffer) => ({ ...image, top: { ...image.top, bytes } });
  const cases = [
    [swapping(image.stored[0], await tarOf(file('fake'))), 'Its data does not match its digest'],
    [swapping(image.stored[0], Buffer.concat([image.tars[0], Buffer.alloc(512)])), 'longer than'],
    [swapping(image.config, Buffer.alloc(image.config.bytes.length)), 'config does not match'],
    [await buildImage([file('true')], { diffIds: [digestOf(Buffer.from(''))] }), 'Its content does not match'],
    [await buildImage([file('true')], { diffIds: [] }), 'the config has 0'],
    [buildIndex([await buildImage([file('true')], { architecture: 's390x' })]), 'is for linux/s390x'],
    [withTop(Buffer.alloc(5 << 20, ' ')), 'is over 4M'],
    [withTop(Buffer.from('<html>')), 'not JSON'],
    [withTop(Buffer.from('{"schemaVersion":1}')), 'schema version 1'],
  ] as const;
  for (const [artifact, cause] of cases)
    await expect(pull(`${await mock(serving(artifact))}/app`)).rejects.toThrow(cause);
  await expect(pull(`${await mock(serving(image))}/app@sha256:${'0'.repeat(64)}`)).rejects.toThrow('does not match');
});

test('a download that breaks is tried again, and progress reaches the total', async () => {
  const image = await buildImage([file(randomBytes(500_000))]);
  const [{ bytes, descriptor }] = image.stored;
  let [broken, progress] = [false, []];
  const host = await mock((request, response) => {
    if (broken || !request.url.endsWith(descriptor.digest)) return serving(image)(request, response);
    broken = true;
    response.write(bytes.subarray(0, 200_000), () => response.destroy());
  });
  await pull(`${host}/app`, { on_progress: (...told) => (progress = told) });
  expect(progress).toEqual([bytes.length, bytes.length]);
});

test("an org can neither see, obtain nor poison another's layer", async () => {
  const image = await buildImage([file('private')]);
  await server.client.images.import(await ociArchive(image), { name: 'private' });
  const { images } = await clientWith({ org: (await server.client.orgs.create({ name: 'other' })).id });
  const claim = await buildImage([file('poison')], { diffIds: image.tars.map(digestOf) });
  await expect(images.import(await ociArchive(claim), { name: 'mine' })).rejects.toThrow('does not match');
  await expect(images.pull(`${await mock(serving({ ...image, blobs: [image.config] }))}/app`)).rejects.toThrow('lacks');
  await expect(images.remove('private')).rejects.toMatchObject({ code: 'not_found' });
  expect((await images.list()).items.map(({ name }) => name)).toEqual(['host']);

  await images.import(await ociArchive(image), { name: 'mine' });
  await server.client.images.remove('private');
  expect(readFileSync(join(layersFolder(server.home), image.ids[0], 'file'), 'utf8')).toBe('private');
  await images.remove('mine:latest');
});

test('imports each kind of archive, from a file or stdin', { tags: 'slow' }, async () => {
  const [image, other] = [await buildImage([file('a'), file('b'), file('a')]), await buildImage([file('c')])];
  const archives = [
    await ociArchive(buildIndex([image])),
    compress(await ociArchive(image), 'zstd'),
    await dockerArchive({ 'any:1': image }),
    compress(await dockerArchive({ 'other:1': other, 'app:latest': image }, 'old'), 'gzip'),
  ];
  for (const archive of archives) {
    expect((await server.client.images.import(archive, { name: 'app' })).layers).toEqual(image.tars.map(digestOf));
    expect(stored()).toEqual(image.ids.slice(0, 2).sort());
    await server.client.images.remove('app');
  }
  writeFileSync(join(server.folder, 'app.tar'), archives[0]);
  expect((await server.json(['image', 'import', 'app.tar', '--name', 'one'])).source).toBe('archive');
  expect((await server.cli(['image', 'import', '-', '--name', 'two'], { input: archives[2] })).code).toBe(0);
  expect((await server.cli(['image', 'list'])).stdout).toMatch(/^NAME.*\ntwo .*\none .*\nhost +built-in/);
  const first = await server.client.images.list({ limit: 2 });
  expect(await server.client.images.list({ cursor: first.next_cursor })).toMatchObject({
    items: [{ name: 'host' }],
    next_cursor: null,
  });
});

test('an OCI archive of several images gives the one named, and never another with its tag', async () => {
  const [api, worker] = [await buildImage([file('a')]), await buildImage([file('b')])];
  const tag = (name: string) => ({ 'org.opencontainers.image.ref.name': name });
  const full = (name: string) => ({ 'io.containerd.image.name': `docker.io/library/${name}:latest`, ...tag('latest') });
  async function imported(name: string, first, second) {
    const archive = await namedOciArchive([
      [api, first],
      [worker, second],
    ]);
    const { layers } = await server.client.images.import(archive, { name });
    await server.client.images.remove(name);
    return layers;
  }
  expect(await imported('worker', full('api'), full('worker'))).toEqual(worker.tars.map(digestOf));
  expect(await imported('app:2', tag('1'), tag('2'))).toEqual(worker.tars.map(digestOf));
  await expect(imported('other', full('api'), tag('2'))).rejects.toThrow('several images');
  await expect(imported('other', tag('latest'), tag('latest'))).rejects.toThrow('several images');
});

test('a damaged archive is refused with the cause, and host stays', async () => {
  const image = await buildImage([file(randomBytes(300_000))]);
  const whole = await ociArchive(image);
  const cases: [Buffer, string][] = [
    [whole.subarray(0, 100_000), 'cut short'],
    [compress(whole, 'gzip').subarray(0, 100_000), 'gzip data is damaged'],
    [compress(whole, 'zstd').subarray(0, 200_000), 'zstd data is damaged'],
    [Buffer.from(whole).fill(1, 100_000, 100_010), 'is refused'],
    [Buffer.alloc(5_000_000, 'junk'), 'not a tar'],
    [Buffer.alloc(0), 'not an image'],
    [await tarOf([{ name: '../manifest.json' }]), 'leads out'],
    [await tarOf([{ name: 'manifest.json', type: 'symlink', linkname: '../owner.key' }]), 'lacks the file'],
    [await dockerArchive({ a: image, b: await buildImage([file('b')]) }), 'several images: a, b'],
  ];
  const { images } = server.client;
  for (const [archive, cause] of cases) await expect(images.import(archive, { name: 'app' })).rejects.toThrow(cause);
  await expect(images.import(whole, { name: 'host:latest' })).rejects.toThrow('built in');
  await expect(images.remove('host')).rejects.toThrow('built in');
});

test('a SIGKILL in the middle of a pull leaves nothing, and the limits of the server hold', {
  tags: 'slow',
}, async () => {
  const own = await freshInstallation().start(flags);
  const image = await buildImage([file('whole'), file(randomBytes(500_000))]);
  const { bytes, descriptor } = image.stored[1];
  const host = await mock((request, response) => {
    if (request.url.endsWith(descriptor.digest)) response.write(bytes.subarray(0, 400_000));
    else serving(image)(request, response);
  });
  const pulling = own.http('POST', '/v1/images/pull', { body: { reference: `${host}/app` } }).catch(() => {});
  await expect.poll(() => stored(own.home)).toEqual([expect.stringContaining('.draft'), image.ids[0]]);
  await own.kill();
  await pulling;

  await own.start([...flags, '--max-allow', host, '--disk-reserve', '1000T']);
  await expect.poll(() => stored(own.home)).toEqual([]);
  const { images } = own.client;
  await expect(images.pull(`${host}/app`)).rejects.toMatchObject({ code: 'host_full' });
  await expect(images.import(await ociArchive(image), { name: 'app' })).rejects.toMatchObject({ code: 'host_full' });
  await expect(images.pull(`${await mock(serving(image))}/app`)).rejects.toThrow('lets no pull reach');
});
