import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { type AddressInfo, connect } from 'node:net';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import type { FrameLocator, Page } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { useServer } from '../support/server.js';
import { skillsOn } from '../support/skills.js';
import { dispatchOn } from '../support/terminals.js';
import { useInternet } from '../support/upstream.js';
import { ask, follow, heading, inspect, press, row, sees, stateIs, typeLine, useConsole } from './support.js';

// Over BiDi, Playwright misses a click in another site's frame, fills a field unseen by React, and hears of no download.
// So these tests dispatch such clicks, type key by key, and look in the download folder.

const internet = useInternet();

/** An app with a login, whose page polls. Its cookie is as a careful framework would set it. */
const APP = `from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class App(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(303)
        self.send_header('Set-Cookie', 'user=ada; HttpOnly; SameSite=Lax' + ('; Max-Age=0' if self.path == '/out' else ''))
        self.send_header('Location', '/')
        self.end_headers()
    def do_GET(self):
        self.send_response(200)
        self.send_header('Content-Type', 'text/html')
        self.end_headers()
        step = 'out' if 'user=ada' in self.headers.get('Cookie', '') else 'in'
        self.wfile.write(f'''<!doctype html><link rel="icon" href="data:,"><form method="post" action="/{step}"><button>Log {step}</button></form>
            <script>setInterval(() => fetch('/poll'), 150)</script>'''.encode())
ThreadingHTTPServer(('', 8000), App).serve_forever()`;

/** What a browser logs when a poll of the app is refused or cut off. */
const POLLS = /409|502|ERR_|NetworkError|Failed to fetch/;

async function logInAndOut(app: FrameLocator | Page) {
  // If the next page comes before a click's reply, Playwright tries the click again. So it answers first, and then clicks.
  for (const name of ['Log in', 'Log out'])
    await app.getByRole('button', { name }).evaluate((button) => void setTimeout(() => button.click()));
  await app.getByRole('button', { name: 'Log in' }).waitFor();
}

/** A server behind a proxy that ends TLS. Its client goes round the proxy. */
function useServerBehindTls(gateDomain: string) {
  const flags = ['--gate-domain', gateDomain];
  const proxy = createServer((client) => {
    const far = connect(Number(new URL(server.url).port), '127.0.0.1');
    far.on('error', () => client.destroy());
    client.on('error', () => far.destroy());
    client.pipe(far).pipe(client);
  });
  beforeAll(async () => {
    proxy.setSecureContext({
      cert: readFileSync(internet.path('cert.pem')),
      key: readFileSync(internet.path('key.pem')),
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    flags.push('--public-url', `https://sandpen.example.test:${(proxy.address() as AddressInfo).port}`);
  });
  afterAll(() => void proxy.close());
  const server = useServer(flags);
  return server;
}

const PLACES = {
  'on this machine': () => useServer(),
  'behind TLS, with the gate under its own site': () => useServerBehindTls('gate.example.test'),
  'behind TLS, with the gate under another site': () => useServerBehindTls('gate.other.test'),
};

describe.each(Object.keys(PLACES))('%s', (place) => {
  const server = PLACES[place]();
  const skills = skillsOn(server);
  const { workspace } = dispatchOn(server);
  const stateOf = async (ref: string) => (await server.client.boxes.get(ref)).info.state;

  async function serving() {
    const box = await server.box();
    await box.spawn(['python3', '-c', APP], { detach: true });
    await expect.poll(async () => (await box.ports.list()).items).toHaveLength(1);
    return box;
  }

  describe.each(['chromium', 'firefox-esr'] as const)('in %s', (browser) => {
    const downloads = join(server.folder, browser);
    const site = useConsole(server, browser, downloads);
    // The certificate is the test's own.
    const visit = (path: string, expected?: RegExp) => site.visit(path, { ignoreHTTPSErrors: true, expected });
    const isSlice = browser === 'firefox-esr' && place.endsWith('another site');
    const options = { tags: isSlice ? [] : ['full'] };

    test("an app's login works in the preview, whose polling undoes no pause", options, async () => {
      const box = await serving();
      const page = await visit(`/boxes/${box.id}/ports/8000`, POLLS);
      await logInAndOut(page.frameLocator('.preview'));

      // The page is kept from hearing of the pause, so its frame polls on.
      await page.route(`**/v1/boxes/${box.id}`, () => {});
      const refused = page.waitForResponse((reply) => reply.url().endsWith('/poll') && reply.status() === 409);
      await box.pause();
      await refused;
      expect(await stateOf(box.id)).toBe('paused');
    });

    test('a link works in a frame on another site, and in a tab, and both wake the box', { tags: 'full' }, async () => {
      const box = await serving();
      const { link } = await box.ports.url(8000);
      const { port } = await internet.http((_, response) =>
        response.writeHead(200, { 'content-type': 'text/html' }).end(`<iframe src="${link}"></iframe>`),
      );
      const page = await visit(`/boxes/${box.id}/ports/8000`, POLLS);
      await page.frameLocator('.preview').getByText('Log in').waitFor();
      for (const [url, app] of [
        [link, page],
        [`http://127.0.0.1:${port}`, page.frameLocator('iframe')],
      ] as const) {
        await page.goto(url);
        await logInAndOut(app);
        await box.pause();
        await expect.poll(() => stateOf(box.id)).toBe('running');
      }
    });

    test('a box is made, typed in, given files, and deleted', { tags: 'full' }, async () => {
      const page = await visit('/boxes');
      await ask(page, 'New box', 'Create', { Name: browser });
      await stateIs(page, 'running');
      await follow(page, 'Terminal');
      await sees(page.locator('.xterm-rows'), '$');
      await typeLine(page, 'echo $((6 * 7)) | tee a.txt');
      await sees(page.locator('.xterm-rows'), /^42/);
      await inspect(page, `${browser}-shell`);

      await follow(page, 'Files');
      await row(page, 'a.txt').waitFor();
      const bytes = Buffer.from([0, 255, 10]);
      await page.locator('input[type=file]').setInputFiles({ name: 'b.bin', buffer: bytes, mimeType: 'image/png' });
      await press(page, 'Download b.bin');
      await expect
        .poll(() => readdirSync(downloads).map((name) => readFileSync(join(downloads, name))))
        .toEqual([bytes]);
      await follow(page, 'a.txt');
      await page.getByRole('textbox').pressSequentially('saved');
      await page.keyboard.press('Control+s');
      await sees(page, 'Saved.');
      await follow(page, 'Commands');
      await page.getByLabel('Command', { exact: true }).pressSequentially('cat a.txt');
      await press(page, 'Run');
      await sees(page.getByRole('group', { name: 'Output' }), 'saved');

      await ask(page, 'Delete', 'Delete');
      await sees(page, `Deleted ${browser}.`);
    });

    test('a terminal is given a task, a skill is run, and the person signs out', { tags: 'full' }, async () => {
      const { id, name } = await server.client.terminals.create({ type: 'bash', dir: (await workspace()).name });
      await skills.add('upper', { entry: 'tr a-z A-Z' });
      const input = await skills.put('quiet');
      // The server cuts the stream of events when its sign-in ends.
      const page = await visit(`/terminals/${id}`, /401|INCOMPLETE_CHUNKED_ENCODING \S+\/v1\/events/);
      await page.getByLabel(`Send to ${name}`).pressSequentially('echo $((6 * 7))');
      await inspect(page, `${browser}-terminal`);
      await press(page, 'Send');
      await sees(page.getByRole('group', { name: 'Screen of' }), /^42$/m);

      for (const link of ['Skills', 'upper']) await follow(page, link);
      await press(page, 'Run');
      await page.getByLabel('Input', { exact: true }).selectOption(input);
      await inspect(page, `${browser}-run`);
      await press(page.getByRole('dialog'), 'Run');
      await sees(page, 'QUIET');
      await press(page, 'Sign out');
      await heading(page, 'Sign in to Sandpen').waitFor();
    });
  });
});
