import { createServer } from 'node:http';
import type { Page } from 'playwright-core';
import { describe, expect, test } from 'vitest';
import { useServer } from '../support/server.js';
import { listen, useInternet } from '../support/upstream.js';
import { ask, follow, heading, press, sees, useConsole } from './support.js';

/** What a browser logs when its sign-in ends, and the stream of events with it. */
const CUT_OFF = /401|v1\/events/;
const signedOut = (page: Page) => heading(page, 'Sign in to Sandpen').waitFor();

async function secretsOf(page: Page) {
  const [{ name, value }] = await page.context().cookies();
  const token = await page.evaluate<string>('localStorage.getItem("sandpen.token")');
  return { cookie: `${name}=${value}`, token };
}

describe('on this machine', () => {
  const server = useServer();
  const { visit, newPage } = useConsole(server);

  test('the link that the CLI prints works once, and leaves a cookie that no script can read', async () => {
    const link = (await server.cli(['console'])).stdout.trim();
    // As a chat program would, to show a preview.
    expect((await fetch(link)).status).toBe(200);

    const page = await newPage();
    await page.goto(link);
    await heading(page, 'Overview').waitFor();
    expect(page.url()).toBe(`${server.url}/console/`);
    expect(await page.context().cookies()).toMatchObject([{ httpOnly: true, sameSite: 'Strict' }]);
    expect(await page.evaluate('document.cookie')).toBe('');

    const late = await newPage({ expected: /401/ });
    await late.goto(link);
    await sees(late.getByRole('alert'), 'The link has been used already.');
  });

  test('a request needs both the cookie and the token, and must come from the console', async () => {
    const [own, other] = [await secretsOf(await visit('/')), await secretsOf(await visit('/'))];
    const statusWith = async (key: string, headers: object) =>
      (await server.http('GET', '/v1/boxes', { key, headers })).status;
    const { cookie, token } = own;
    expect(await statusWith(token, { cookie })).toBe(200);
    expect(await statusWith('', { cookie })).toBe(401);
    expect(await statusWith(token, {})).toBe(401);
    expect(await statusWith(other.token, { cookie })).toBe(401);
    expect(await statusWith(`spc_${cookie.split('=')[1]}`, { cookie })).toBe(401);
    for (const from of [{ origin: 'http://127.0.0.1:1' }, { origin: 'null' }, { 'sec-fetch-site': 'same-site' }])
      expect(await statusWith(token, { cookie, ...from })).toBe(403);
  });

  test('the secret of the drafts goes to a live sign-in alone, and the browser stores it nowhere', async () => {
    const { id, key } = await server.client.keys.create({ scopes: ['boxes:read'] });
    const page = await visit('/', { client: server.clientWith(key), expected: CUT_OFF });
    const { token, cookie } = await secretsOf(page);
    const askWith = (headers: Record<string, string>) => fetch(`${server.url}/console/drafts-secret`, { headers });
    const own = { authorization: `Bearer ${token}`, cookie };
    const reply = await askWith(own);
    expect(reply.headers.get('cache-control')).toBe('no-store');
    const { secret } = await reply.json();
    expect(secret).toHaveLength(43);
    expect(await page.evaluate('JSON.stringify([localStorage, sessionStorage])')).not.toContain(secret);
    expect((await askWith({ ...own, cookie: '' })).status).toBe(401);
    expect((await askWith({ cookie })).status).toBe(401);
    await server.client.keys.revoke(id);
    expect((await askWith(own)).status).toBe(401);
  });

  test('an app on another port gets the cookie, and can do nothing with it', async () => {
    const page = await visit('/', { expected: /401|CORS|ERR_FAILED|Content Security Policy|frame-ancestors/ });
    const app = await listen(
      createServer(({ headers }, response) =>
        response.writeHead(200, { 'content-type': 'text/html' }).end(headers.cookie),
      ),
    );
    const { token, cookie } = await secretsOf(page);
    await page.goto(`http://127.0.0.1:${app.port}`);
    await sees(page, cookie);
    expect(await page.evaluate('localStorage.length')).toBe(0);

    const create = (options: object) =>
      page.evaluate(
        ([url, init]) => fetch(url, { method: 'POST', body: '{}', credentials: 'include', ...init }).catch(() => {}),
        [`${server.url}/v1/boxes`, options] as const,
      );
    await create({ mode: 'no-cors' });
    await create({ headers: { authorization: `Bearer ${token}` } });
    expect((await server.client.boxes.list()).items).toEqual([]);
  });

  test('a sign-in has the rights of its key, and ends with it', async () => {
    const { id, key } = await server.client.keys.create({ scopes: ['boxes:read'] });
    const page = await visit('/boxes', { client: server.clientWith(key), expected: /40[13]|v1\/events/ });
    await sees(page, 'No boxes yet');
    expect(await page.getByRole('navigation', { name: 'Sections' }).getByRole('link').allInnerTexts()).toEqual([
      'Overview',
      'Boxes',
      'Networks',
    ]);
    expect(await page.getByRole('button', { name: 'New box' }).count()).toBe(0);
    await page.goto(`${server.url}/console/vault`);
    await sees(page.getByRole('alert'), 'vault:read');

    await server.client.keys.revoke(id);
    await signedOut(page);
    await sees(page.getByRole('alert'), 'revoked');
  });

  test("a terminal's open stream ends when the key is revoked, with no help from the page", async () => {
    const { id, key } = await server.client.keys.create({ scopes: ['boxes:write'] });
    const { token, cookie } = await secretsOf(await visit('/', { client: server.clientWith(key), expected: CUT_OFF }));
    const box = await server.box();
    const shell = await box.spawn('echo open; sleep 600', { tty: { cols: 80, rows: 24 } });
    const stream = await fetch(`${server.url}/v1/boxes/${box.id}/execs/${shell.id}/output?follow=true`, {
      headers: { authorization: `Bearer ${token}`, cookie },
    });
    expect(stream.status).toBe(200);
    await server.client.keys.revoke(id);
    await expect(stream.text()).rejects.toThrow('terminated');
    expect((await shell.get()).state).toBe('running');
  });

  test('signing out ends the sign-in on the server, and in every tab', async () => {
    const page = await visit('/', { expected: CUT_OFF });
    const [{ token, cookie }, second] = [await secretsOf(page), await page.context().newPage()];
    await second.goto(page.url());
    await heading(second, 'Overview').waitFor();
    await press(page, 'Sign out');
    for (const tab of [page, second]) await signedOut(tab);
    expect((await server.http('GET', '/v1/boxes', { key: token, headers: { cookie } })).status).toBe(401);
  });

  test('the policy lets the page run no markup, and load nothing from another origin', async () => {
    const page = await visit('/', { expected: /Content Security Policy|Trusted/ });
    const other = await listen(createServer((_, response) => response.end()));
    const url = JSON.stringify(`http://127.0.0.1:${other.port}`);
    await expect(page.evaluate('document.body.innerHTML = "<b>"')).rejects.toThrow('TrustedHTML');
    await expect(page.evaluate(`fetch(${url})`)).rejects.toThrow('Failed to fetch');
    await page.evaluate(`new Promise((onerror) => Object.assign(new Image(), { onerror, src: ${url} }))`);
    expect(other.sockets.size).toBe(0);
  });

  test('only the files of the console are served', async () => {
    for (const name of ['..%2Findex.html', '..%2F..%2Fcli.cjs', 'missing.js'])
      expect((await server.http('GET', `/console/assets/${name}`)).status).toBe(404);
  });
});

describe('on a remote server with no TLS', () => {
  const server = useServer(['--gate-domain', 'gate.example.test']);
  const { newPage } = useConsole(server);

  test('a person signs in with a key, which the browser does not keep, and previews a port', async () => {
    const box = await server.box({ name: 'web' });
    await box.files.write('index.html', '<link rel="icon" href="data:,"><h1>From the box</h1>');
    await box.spawn('python3 -m http.server 8000');
    await expect.poll(async () => (await box.ports.list()).items).toHaveLength(1);

    const page = await newPage({ expected: /401|Cross-Origin-Opener-Policy/ });
    await page.goto(`http://sandpen.example.test:${new URL(server.url).port}/console/boxes/web/ports/8000`);
    await sees(page, 'This connection has no TLS');
    await page.getByLabel('API key').fill('sp_wrong');
    await press(page, 'Sign in');
    await page.getByRole('alert').waitFor();
    await page.getByLabel('API key').fill(server.key);
    await press(page, 'Sign in');
    await page.frameLocator('.preview').getByText('From the box').waitFor();
    expect(JSON.stringify(await page.context().storageState())).not.toContain(server.key);

    await ask(page, 'Delete', 'Delete');
    await sees(page, 'No boxes yet');
  });
});

describe('with TLS', () => {
  const { path } = useInternet();
  const server = useServer([
    '--tls-cert',
    path('cert.pem'),
    '--tls-key',
    path('key.pem'),
    '--gate-domain',
    'gate.localhost',
  ]);
  const { newPage } = useConsole(server);

  test('the cookie is for this host and TLS alone, and a preview opens', async () => {
    await server.json(['box', 'create', '--name', 'web']);
    await server.json([
      'box',
      'exec',
      'web',
      '--detach',
      '--',
      'sh',
      '-c',
      'touch favicon.ico; python3 -m http.server 8000',
    ]);
    // The certificate is the test's own.
    const page = await newPage({ ignoreHTTPSErrors: true });
    await page.goto((await server.json(['console'])).link);
    await heading(page, 'Overview').waitFor();
    expect(await page.context().cookies()).toMatchObject([{ name: expect.stringMatching(/^__Host-/), secure: true }]);
    for (const link of ['web', 'Ports', 'Port 8000']) await follow(page, link);
    await page.frameLocator('.preview').getByText('Directory listing').waitFor();
  });
});
